// A place in a model, such as "model.layers.3.mlp". It names the parameters declared there.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "models/model.h"

namespace plait {

class Scope {
 public:
  Scope(Builder& builder, const ModelOptions& options) : builder_(&builder), options_(&options) {}

  Scope operator/(std::string_view part) const;
  Scope operator/(std::int64_t index) const { return *this / std::to_string(index); }

  // The place of this full name, with the same settings.
  [[nodiscard]] Scope at(std::string name) const;

  // The same place, where matrices start with this standard deviation.
  [[nodiscard]] Scope with_deviation(double deviation) const;

  // The same place, as part of a task's head, which pretrained weights may lack.
  [[nodiscard]] Scope may_be_new() const;

  // The same place, in a decoder that adds these vectors to those of its words.
  [[nodiscard]] Scope beside_words(Value vectors) const;
  [[nodiscard]] std::optional<Value> beside_words() const { return beside_words_; }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] const ModelOptions& options() const { return *options_; }

  // The parameter of this name, which starts at random. The model sees `rows + columns`, and each
  // of the two is stored as one dimension.
  [[nodiscard]] Value matrix(const Shape& rows, const Shape& columns, std::int64_t zero_row = -1,
                             std::vector<std::string> aliases = {}) const;

  // The parameter of this name, which starts as a constant and is stored with one dimension.
  [[nodiscard]] Value vector(const Shape& shape, double start,
                             std::vector<std::string> aliases = {}) const;

  // Like a matrix, with any number of stored dimensions.
  [[nodiscard]] Value tensor(const std::vector<Shape>& stored) const;

  // Like a vector, but a running statistic.
  [[nodiscard]] Value statistic(const Shape& shape, double start) const;

 private:
  [[nodiscard]] Value declare(Parameter parameter, const std::vector<Shape>& stored) const;

  Builder* builder_;
  const ModelOptions* options_;
  std::string name_;
  double deviation_ = 0;
  bool may_be_new_ = false;
  std::optional<Value> beside_words_;
};

}  // namespace plait
