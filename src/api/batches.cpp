#include "api/batches.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "graph/op.h"
#include "runtime/arena.h"
#include "train/data/step_rows.h"

namespace plait {
namespace {

std::int64_t element_count(const HostArray& array) {
  return std::reduce(array.shape.begin(), array.shape.end(), std::int64_t{1}, std::multiplies());
}

HostArray rows_of(const HostArray& array, Range rows) {
  const std::int64_t width = element_count(array) / array.shape[0];
  const auto part = [&]<typename T>(const std::vector<T>& all) {
    if (all.empty()) return all;
    return std::vector<T>(all.begin() + (rows.begin * width), all.begin() + (rows.end * width));
  };
  HostArray some{.shape = array.shape, .values = part(array.values), .reals = part(array.reals)};
  some.shape[0] = rows.size();
  return some;
}

void check_spans(const std::string& name, const HostArray& spans, std::int64_t keys) {
  for (std::size_t i = 0; i + 1 < spans.values.size(); i += 2) {
    const Range span{.begin = spans.values[i], .end = spans.values[i + 1]};
    if (span.begin >= 0 && span.begin <= span.end && span.end <= keys) continue;
    refuse("'{}' holds [{}, {}), which is no range within {} tokens", name, span.begin, span.end,
           keys);
  }
}

// Whether it pairs the tokens of a source and of a target one to one.
bool pairs_lengths(const Graph& model, const Node& node) {
  const Signature signature = node.op->signature(model, node);
  std::map<char, std::string> lengths;
  for (const auto& [letter, dim] : lettered_dims(model, node, signature)) {
    if (!is_length(dim.name) || signature.whole.find(letter) != std::string::npos) continue;
    if (lengths.try_emplace(letter, dim.name).first->second != dim.name) return true;
  }
  return false;
}

}  // namespace

BatchForm::BatchForm(const Graph& model, std::int64_t rows, std::int64_t length_multiple)
    : rows_(rows), length_multiple_(length_multiple) {
  for (const ValueInfo& value : model.values) {
    gathers_rows_ |= std::ranges::count(value.type.shape, role::batch, &Dim::name) > 1;
    if (value.is_input() && value.lifetime == Lifetime::micro_batch) {
      inputs_[value.name].type = value.type;
    }
  }
  for (const Node& node : model.nodes) {
    note_limits(model, node);
    if (pairs_lengths(model, node)) pairing_op_ = node.op->name;
  }
}

// The kernels take an index beyond their table for one that another rank holds, and say nothing.
void BatchForm::note_limits(const Graph& model, const Node& node) {
  const auto limit = [&](int operand, std::int64_t end, bool may_be_unlabelled = false) {
    const ValueInfo& value = model.values[node.inputs[operand]];
    if (!value.is_input()) return;
    Input& input = inputs_.at(value.name);
    input.may_be_unlabelled = may_be_unlabelled && (!input.limit || input.may_be_unlabelled);
    input.limit = std::min(end, input.limit.value_or(end));
  };
  if (node.op->name == "embedding") limit(0, model.shape(node.inputs[1])[0].size);
  if (node.op == &op::head_loss) limit(2, model.shape(node.inputs[1])[0].size, true);
  if (node.op == &op::cross_entropy) limit(2, model.shape(node.inputs[0]).back().size, true);
  if (node.op == &op::attention && model.values[node.inputs[3]].is_input()) {
    inputs_.at(model.values[node.inputs[3]].name).keys = model.shape(node.inputs[1])[1];
  }
}

void BatchForm::check_size(const std::string& name, const Dim& dim, std::int64_t size) const {
  if (dim.name == role::batch) {
    if (size < 1) refuse("'{}' has no rows; give one or more", name);
    if (size <= rows_) return;
    refuse("'{}' has {} rows, and the engine takes 1 to {}; give it a larger 'batch'", name, size,
           rows_);
  }
  if (!is_length(dim.name)) {
    if (size == dim.size) return;
    refuse("'{}' has a dimension of {} where the model reads {}", name, size, dim.size);
  }
  if (size < 1 || size > dim.size) {
    refuse("'{}' is {} long, and the engine takes 1 to {}; give it a larger 'seq'", name, size,
           dim.size);
  }
  if (size % length_multiple_ != 0) {
    refuse("'{}' is {} long, which this layout cannot split; pad it to a multiple of {}", name,
           size, length_multiple_);
  }
}

void BatchForm::check_values(const std::string& name, const Input& input, const HostArray& array) {
  const bool is_whole = input.type.dtype == DType::int64;
  const std::int64_t count = is_whole ? std::ssize(array.values) : std::ssize(array.reals);
  if (count != element_count(array)) {
    refuse("'{}' has {} {}, and its shape needs {}", name, count,
           is_whole ? "integers" : "floating-point numbers", element_count(array));
  }

  if (!input.limit) return;
  for (const std::int64_t value : array.values) {
    if (value >= 0 && value < input.limit) continue;
    if (value == no_label && input.may_be_unlabelled) continue;
    refuse("'{}' holds {}, and the model takes 0 to {}; check the data and its tokenizer", name,
           value, *input.limit - 1);
  }
}

std::int64_t BatchForm::check(const MicroBatch& batch, std::optional<std::int64_t> rows) const {
  std::map<std::string, std::int64_t> sizes;  // of the dimensions that vary
  if (rows) check_size("the batch", {.name = role::batch}, sizes[role::batch] = *rows);
  for (const auto& [name, input] : inputs_) {
    const auto found = batch.find(name);
    if (found == batch.end() && name == "noise") continue;
    if (found == batch.end()) refuse("the model reads '{}', which the batch lacks", name);

    const HostArray& array = found->second;
    if (array.shape.size() != input.type.shape.size()) {
      refuse("'{}' has {} dimensions, and the model reads {}", name, array.shape.size(),
             input.type.shape.size());
    }
    for (std::size_t i = 0; i < array.shape.size(); ++i) {
      const Dim& dim = input.type.shape[i];
      check_size(name, dim, array.shape[i]);
      if (dim.name != role::batch && !is_length(dim.name)) continue;
      if (const std::int64_t others = sizes.try_emplace(dim.name, array.shape[i]).first->second;
          others != array.shape[i]) {
        refuse("'{}' has {} = {}, and other inputs have {}", name, dim.name, array.shape[i],
               others);
      }
    }
    check_values(name, input, array);
  }
  if (!pairing_op_.empty() && sizes[role::seq] != sizes[role::source]) {
    refuse("the model's {} takes 'seq' and 'source' for one length, and they are {} and {}",
           pairing_op_, sizes[role::seq], sizes[role::source]);
  }
  for (const auto& [name, input] : inputs_) {
    if (!input.keys) continue;
    check_spans(name, batch.at(name),
                sizes.try_emplace(input.keys->name, input.keys->size).first->second);
  }
  if (!sizes.contains(role::batch))
    refuse("the model reads no input that has rows; give their number");
  return sizes.at(role::batch);
}

void BatchForm::check_shares(std::int64_t rows, ReplicaShare share) const {
  if (!gathers_rows_) return;
  for (share.replica = 0; share.replica < share.replicas; ++share.replica) {
    if (part_of({.end = rows}, share).size() * share.replicas == rows) continue;
    refuse("the model mixes rows, so all {} replicas need equally many of the batch's {}",
           share.replicas, rows);
  }
}

std::vector<MicroBatch> BatchForm::split(const MicroBatch& batch, Range rows,
                                         const ReplicaShare& share) const {
  const Range own = part_of(rows, share);
  std::vector<MicroBatch> micro_batches(share.micro_batches);
  for (std::int64_t index = 0; index < share.micro_batches; ++index) {
    const Range part = even_part(own, index, share.micro_batches);
    for (const auto& [name, input] : inputs_) {
      const HostArray& array = batch.at(name);
      micro_batches[index][name] = input.has_rows() ? rows_of(array, part) : array;
    }
    micro_batches[index][size_entry(role::batch)] = {.shape = {1}, .values = {part.size()}};
    for (const std::string_view length : {role::seq, role::source}) {
      if (const auto stated = batch.find(size_entry(length)); stated != batch.end())
        micro_batches[index].insert(*stated);
    }
  }
  return micro_batches;
}

std::int64_t count_of(const MicroBatch& batch, std::int64_t rows,
                      std::optional<std::int64_t> given) {
  if (given && *given < 0) refuse("the count is {}; give a number from 0 up", *given);
  if (given) return *given;

  const auto labels = batch.find("labels");
  if (labels == batch.end() || labels->second.values.empty()) return rows;
  return std::ssize(labels->second.values) - std::ranges::count(labels->second.values, no_label);
}

HostArray noise_for(std::int64_t rows, std::uint64_t seed, std::int64_t step) {
  HostArray noise{.shape = {rows}};
  for (std::int64_t row = 0; row < rows; ++row) noise.values.push_back(noise_of(seed, step, row));
  return noise;
}

}  // namespace plait
