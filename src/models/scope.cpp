#include "models/scope.h"

#include <utility>

#include "base/error.h"

namespace plait {
namespace {

// Far above any real tensor, and far enough below int64's limit for counts of bytes.
constexpr double most_elements = 1e12;

}  // namespace

Scope Scope::operator/(std::string_view part) const {
  return at(name_.empty() ? std::string(part) : text("{}.{}", name_, part));
}

Scope Scope::at(std::string name) const {
  Scope other = *this;
  other.name_ = std::move(name);
  return other;
}

Scope Scope::with_deviation(double deviation) const {
  Scope same = *this;
  same.deviation_ = deviation;
  return same;
}

Scope Scope::may_be_new() const {
  Scope same = *this;
  same.may_be_new_ = true;
  return same;
}

Scope Scope::beside_words(Value vectors) const {
  Scope same = *this;
  same.beside_words_ = vectors;
  return same;
}

Value Scope::matrix(const Shape& rows, const Shape& columns, std::int64_t zero_row,
                    std::vector<std::string> aliases) const {
  const Initializer random{.deviation = deviation_, .zero_row = zero_row};
  return declare({.aliases = std::move(aliases), .initializer = random}, {rows, columns});
}

Value Scope::vector(const Shape& shape, double start, std::vector<std::string> aliases) const {
  return declare({.aliases = std::move(aliases), .initializer = {.mean = start}}, {shape});
}

Value Scope::tensor(const std::vector<Shape>& stored) const {
  return declare({.initializer = {.deviation = deviation_}}, stored);
}

Value Scope::statistic(const Shape& shape, double start) const {
  return declare({.initializer = {.mean = start}, .statistic = true}, {shape});
}

Value Scope::declare(Parameter parameter, const std::vector<Shape>& stored) const {
  Shape shape;
  for (const Shape& factors : stored) shape = shape + factors;

  double elements = 1;
  for (const Dim& dim : shape) elements *= static_cast<double>(dim.size);
  if (elements > most_elements) {
    refuse("the sizes in config.json give {} {:.3g} elements, which is too many; check them", name_,
           elements);
  }

  parameter.name = name_;
  parameter.may_be_new = may_be_new_;
  for (const Shape& factors : stored) parameter.stored_shape.push_back(element_count(factors));
  const DType dtype = parameter.statistic ? DType::fp32 : options_->dtype;
  return builder_->parameter(std::move(parameter), {dtype, shape});
}

}  // namespace plait
