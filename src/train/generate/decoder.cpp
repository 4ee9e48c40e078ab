#include "train/generate/decoder.h"

#include <algorithm>

namespace plait {
namespace {

// [rows, columns]
template <typename At>
HostArray grid(Range rows, Range columns, At at) {
  HostArray array{.shape = {rows.size(), columns.size()}};
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    for (std::int64_t column = columns.begin; column < columns.end; ++column)
      array.values.push_back(at(row, column));
  }
  return array;
}

// [rows, columns, 2]. A token within its row's `text` sees that, and padding sees only itself.
template <typename Text>
HostArray spans_within(Range rows, Range columns, Text text, bool pads = true) {
  HostArray array =
      grid(rows, {2 * columns.begin, 2 * columns.end}, [&](std::int64_t row, std::int64_t entry) {
        const Range own{entry / 2, (entry / 2) + 1};
        const Range seen = pads && intersect(own, text(row)).empty() ? own : text(row);
        return entry % 2 == 0 ? seen.begin : seen.end;
      });
  array.shape = {rows.size(), columns.size(), 2};
  return array;
}

HostArray same_for(Range rows, std::int64_t value) {
  return {{rows.size()}, TokenIds(rows.size(), value)};
}

std::int64_t entry_or(const TokenIds& ids, std::int64_t index, std::int64_t padding) {
  return index < std::ssize(ids) ? ids[index] : padding;
}

std::int64_t longest_of(std::span<const Prompt> prompts) {
  std::int64_t longest = 0;
  for (const Prompt& prompt : prompts) longest = std::max(longest, std::ssize(prompt.ids));
  return longest;
}

}  // namespace

Decoder::Decoder(Executor& executor, const ModelFacts& facts, DecoderShape shape, int replica)
    : executor_(executor),
      facts_(facts),
      shape_(shape),
      own_(even_part({.end = shape.rows}, replica, executor.program().mesh.dp)) {}

std::vector<float> Decoder::begin(std::span<const Prompt> prompts) {
  prompts_.assign(prompts.begin(), prompts.end());
  prompts_.resize(shape_.rows, prompts.back());
  if (facts_.task != Task::causal_lm && facts_.task != Task::seq2seq) return encode();

  rows_.clear();
  paddings_.clear();
  cached_ = 0;
  const bool is_source = facts_.task == Task::seq2seq;
  for (const Prompt& prompt : prompts_) {
    const TokenIds start = is_source ? TokenIds{facts_.decoder_start_token} : prompt.ids;
    paddings_.push_back(is_source ? 0 : longest_of(prompts) - std::ssize(start));
    TokenIds& row = rows_.emplace_back(paddings_.back(), facts_.pad_token);
    row.insert(row.end(), start.begin(), start.end());
  }

  while (std::ssize(rows_[0]) - cached_ > shape_.chunk) decode(shape_.chunk);
  return decode(std::ssize(rows_[0]) - cached_);
}

std::vector<float> Decoder::advance(const TokenIds& tokens) {
  for (std::int64_t row = 0; row < shape_.rows; ++row) {
    const std::int64_t token = entry_or(tokens, row, finished);
    rows_[row].push_back(token == finished ? facts_.pad_token : token);
    if (token == finished) paddings_[row] = cached_;  // or its position might pass the model's last
  }
  return decode(1);
}

std::vector<float> Decoder::encode() {
  const Range columns{.end = longest_of(prompts_)};
  const auto text = [&](std::int64_t row) { return Range{.end = std::ssize(prompts_[row].ids)}; };
  MicroBatch inputs = {
      {"tokens",
       grid(own_, columns,
            [&](auto row, auto at) { return entry_or(prompts_[row].ids, at, facts_.pad_token); })},
      {"token_types",
       grid(own_, columns,
            [&](auto row, auto at) { return entry_or(prompts_[row].types, at, 0); })},
      {"positions",
       grid(own_, columns, [&](auto /*row*/, auto at) { return facts_.first_position + at; })},
      {"spans", spans_within(own_, columns, text)},
      {"noise", same_for(own_, 0)},
      {"pick", same_for(own_, 0)}};
  for (std::int64_t row = own_.begin; row < own_.end; ++row)
    inputs["pick"].values[row - own_.begin] = prompts_[row].pick;
  return executor_.logits(inputs);
}

// The encoder runs with the first tokens of the decoder. From then on its rows are empty.
MicroBatch Decoder::source_inputs(Range columns) const {
  const Range source{.end = cached_ == 0 ? longest_of(prompts_) : 0};
  const auto text = [&](std::int64_t row) { return Range{.end = std::ssize(prompts_[row].ids)}; };
  return {{"source_tokens", grid(own_, source,
                                 [&](auto row, auto at) {
                                   return entry_or(prompts_[row].ids, at, facts_.pad_token);
                                 })},
          {"source_spans", spans_within(own_, source, text)},
          {"cross_spans", spans_within(own_, columns, text, false)},
          {"source_start", same_for(own_, 0)}};
}

std::vector<float> Decoder::decode(std::int64_t count) {
  const Range columns{cached_, cached_ + count};
  const auto position = [&](std::int64_t row, std::int64_t at) {
    return facts_.first_position + std::max<std::int64_t>(at - paddings_[row], 0);
  };
  MicroBatch inputs = {
      {"tokens", grid(own_, columns, [&](auto row, auto at) { return rows_[row][at]; })},
      {"positions", grid(own_, columns, position)},
      {"spans",
       spans_within(own_, columns, [&](auto row) { return Range{paddings_[row], columns.end}; })},
      {"noise", same_for(own_, 0)},
      {"start", same_for(own_, cached_)},
      {"pick", same_for(own_, count - 1)}};
  if (facts_.task == Task::seq2seq) inputs.merge(source_inputs(columns));
  cached_ = columns.end;
  return executor_.logits(inputs);
}

}  // namespace plait
