#include "kernels/aten/operator_call.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"

namespace plait::plain {
namespace {

constexpr std::pair<std::string_view, at::ScalarType> types[] = {
    {"float32", at::kFloat},
    {"float64", at::kDouble},
    {"float16", at::kHalf},
    {"bfloat16", at::kBFloat16},
    {"int64", at::kLong},
    {"int32", at::kInt},
    {"int16", at::kShort},
    {"int8", at::kChar},
    {"uint8", at::kByte},
    {"bool", at::kBool},
    {"complex64", at::kComplexFloat},
    {"complex128", at::kComplexDouble},
};

constexpr std::pair<std::string_view, double (*)(double, double)> operations[] = {
    {"+", [](double a, double b) { return a + b; }},
    {"*", [](double a, double b) { return a * b; }},
    {"/", [](double a, double b) { return a / b; }},
    {"//", [](double a, double b) { return std::floor(a / b); }},
    {"^", [](double a, double b) { return std::pow(a, b); }},
    {"min", [](double a, double b) { return std::min(a, b); }},
    {"max", [](double a, double b) { return std::max(a, b); }},
};

template <typename Number>
Number parse(std::string_view word, int base = 10) {
  Number number{};
  std::from_chars_result result{};
  if constexpr (std::is_integral_v<Number>) {
    result = std::from_chars(word.begin(), word.end(), number, base);
  } else {
    result = std::from_chars(word.begin(), word.end(), number);
  }
  if (result.ec != std::errc{} || result.ptr != word.end()) fail("'{}' is not a number", word);
  return number;
}

// "%20" is a space, as in a URL.
std::string unescape(std::string_view word) {
  std::string plain;
  for (std::size_t at = 0; at < word.size(); ++at) {
    plain += word[at] == '%' ? parse<char>(word.substr(at + 1, 2), 16) : word[at];
    if (word[at] == '%') at += 2;
  }
  return plain;
}

c10::IValue read_value(Words& words, const c10::TypePtr& declared, const CallContext& context);

c10::IValue read_list(Words& words, const c10::TypePtr& element, const CallContext& context) {
  c10::impl::GenericList list(element);
  while (words.peek() != "]") list.push_back(read_value(words, element, context));
  words.next();
  return list;
}

// Python lets a number stand for a tensor, which then takes the type of the other operands.
c10::IValue as_type(const at::Scalar& number, const c10::Type& type) {
  if (type.kind() == c10::TypeKind::TensorType) return at::native::wrapped_scalar_tensor(number);
  if (type.kind() == c10::TypeKind::FloatType) return number.toDouble();
  if (type.kind() == c10::TypeKind::IntType) return number.toLong();
  return number;
}

c10::IValue read_value(Words& words, const c10::TypePtr& declared, const CallContext& context) {
  const c10::TypePtr type =
      declared->kind() == c10::TypeKind::OptionalType ? declared->containedType(0) : declared;
  const std::string_view word = words.next();
  if (word == "none") return {};
  if (word == "[") return read_list(words, type->containedType(0), context);
  if (word == "device") return context.device;
  if (word == "shape") return context.result_shape.vec();
  if (word[0] == '$') return context.tensors[parse<std::size_t>(word.substr(1))];
  if (word[0] == '\'') return unescape(word.substr(1));
  if (word[0] == ':') return type_named(word.substr(1));

  if (word == "true" || word == "false") return as_type(word == "true", *type);
  if (word == "int")
    return as_type(std::int64_t{std::llround(read_size(words, context.call))}, *type);
  if (word == "float") return as_type(read_size(words, context.call), *type);
  return as_type(parse<std::int64_t>(word), *type);
}

void append_tensors(const c10::IValue& result, std::vector<at::Tensor>& tensors) {
  if (!result.isList()) {
    tensors.push_back(result.isTensor() ? result.toTensor() : at::Tensor());
    return;
  }
  for (const c10::IValue& item : result.toListRef()) append_tensors(item, tensors);
}

// cuDNN takes a recurrent layer's first state only if it is contiguous, and has a gradient only for
// a call in training, which without dropout computes the same.
void suit_cudnn(const c10::FunctionSchema& schema, torch::jit::Stack& stack) {
  const std::optional<int> train = schema.argumentIndexWithName("train");
  const std::optional<int> state = schema.argumentIndexWithName("hx");
  const std::optional<int> dropout = schema.argumentIndexWithName("dropout");
  if (!train || !state || !dropout) return;

  if (!stack[*train].toBool()) stack[*dropout] = 0.0;
  stack[*train] = true;

  std::vector<at::Tensor> parts;
  append_tensors(stack[*state], parts);
  for (at::Tensor& part : parts) part = part.contiguous();
  stack[*state] = stack[*state].isList() ? c10::IValue(parts) : c10::IValue(parts.front());
}

}  // namespace

std::string_view Words::next() {
  if (done()) fail("the text of an imported op ends too soon");
  const std::string_view word = peek();
  rest_.remove_prefix(std::min(word.size() + 1, rest_.size()));
  return word;
}

at::ScalarType type_named(std::string_view name) {
  for (const auto& [known, type] : types) {
    if (known == name) return type;
  }
  fail("Plait has no elements of the type {}", name);
}

double read_size(Words& words, const Call& call) {
  const std::string_view word = words.next();
  for (const auto& [name, apply] : operations) {
    if (name != word) continue;
    const double first = read_size(words, call);
    return apply(first, read_size(words, call));
  }
  if (word[0] != '@') return parse<double>(word);

  const Tensor& input = call.inputs.at(parse<std::size_t>(word.substr(1, word.size() - 2)));
  return static_cast<double>(input.dims.at(word.back() - 'a').size);
}

std::vector<at::Tensor> call_operator(std::string_view text, const CallContext& context) {
  Words words(text);
  const std::string_view full_name = words.next();
  const std::size_t dot = std::min(full_name.find('.'), full_name.size());
  const std::string name(full_name.substr(0, dot));
  const std::string overload(full_name.substr(std::min(dot + 1, full_name.size())));
  const auto handle = c10::Dispatcher::singleton().findSchema({name, overload});
  if (!handle) {
    fail("this process's LibTorch has no operator {}; import the model with the same PyTorch",
         full_name);
  }

  torch::jit::Stack stack;
  for (const c10::Argument& argument : handle->schema().arguments()) {
    stack.push_back(read_value(words, argument.type(), context));
  }
  suit_cudnn(handle->schema(), stack);
  handle->callBoxed(stack);

  std::vector<at::Tensor> tensors;
  for (const c10::IValue& result : stack) append_tensors(result, tensors);
  return tensors;
}

}  // namespace plait::plain
