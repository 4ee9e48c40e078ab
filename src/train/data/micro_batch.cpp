#include "train/data/micro_batch.h"

#include <algorithm>
#include <numeric>

#include "base/range.h"

namespace plait {
namespace {

using Values = std::vector<std::int64_t>;

// Matrix kernels are fastest on multiples of this, and few distinct lengths keep their caches warm.
constexpr std::int64_t preferred_multiple = 16;

void append_span(Values& spans, Range span, std::int64_t tokens) {
  for (std::int64_t i = 0; i < tokens; ++i) spans.insert(spans.end(), {span.begin, span.end});
}

std::int64_t input_at(const Document& document, std::size_t i, const ModelFacts& facts) {
  if (facts.task != Task::seq2seq) return document.ids[i];
  if (i == 0) return facts.decoder_start_token;
  return document.ids[i - 1] == no_label ? facts.pad_token : document.ids[i - 1];
}

std::int64_t label_at(const Document& document, std::size_t i, Task task) {
  const Tokens labels = document.labels;
  switch (task) {
    case Task::causal_lm:
      if (i + 1 == document.ids.size()) return no_label;
      return labels.empty() ? document.ids[i + 1] : labels[i + 1];
    case Task::seq2seq: return document.ids[i];
    case Task::masked_lm: return labels.empty() ? no_label : labels[i];
    case Task::classification: return i == 0 ? document.class_label : no_label;
  }
  return no_label;
}

std::int64_t padded_length(std::int64_t longest, std::int64_t seq, std::int64_t multiple) {
  return std::clamp(round_up(longest, std::lcm(multiple, preferred_multiple)), multiple,
                    round_up(seq, multiple));
}

// [rows, length]
HostArray stack(std::span<const RowInputs> rows, Values RowInputs::* input, std::int64_t length,
                std::int64_t padding) {
  HostArray array{.shape = {std::ssize(rows), length}};
  array.values.reserve(rows.size() * length);
  for (const RowInputs& row : rows) {
    array.values.insert(array.values.end(), (row.*input).begin(), (row.*input).end());
    array.values.insert(array.values.end(), length - std::ssize(row.*input), padding);
  }
  return array;
}

// [rows, length, 2]. `padding` gives the span of the padding token at a place.
HostArray stack_spans(std::span<const RowInputs> rows, Values RowInputs::* input,
                      std::int64_t length, Range (*padding)(std::int64_t)) {
  HostArray array{.shape = {std::ssize(rows), length, 2}};
  array.values.reserve(rows.size() * length * 2);
  for (const RowInputs& row : rows) {
    array.values.insert(array.values.end(), (row.*input).begin(), (row.*input).end());
    for (std::int64_t place = std::ssize(row.*input) / 2; place < length; ++place) {
      append_span(array.values, padding(place), 1);
    }
  }
  return array;
}

Range itself(std::int64_t place) { return {.begin = place, .end = place + 1}; }
Range first_source_token(std::int64_t /*place*/) { return itself(0); }

}  // namespace

void append_document(RowInputs& row, const Document& document, const ModelFacts& facts) {
  const std::int64_t begin = std::ssize(row.tokens);
  const std::int64_t length = std::ssize(document.ids);
  for (std::int64_t i = 0; i < length; ++i) {
    row.tokens.push_back(input_at(document, i, facts));
    row.positions.push_back(facts.first_position + i);
    row.token_types.push_back(document.token_types.empty() ? 0 : document.token_types[i]);
    row.labels.push_back(label_at(document, i, facts.task));
  }
  append_span(row.spans, {.begin = begin, .end = begin + length}, length);

  if (facts.task == Task::seq2seq) {
    const Range source{.begin = std::ssize(row.source_tokens),
                       .end = std::ssize(row.source_tokens) + std::ssize(document.source)};
    row.source_tokens.insert(row.source_tokens.end(), document.source.begin(),
                             document.source.end());
    append_span(row.source_spans, source, source.size());
    append_span(row.cross_spans, source, length);
  }
}

void keep_closing_token(RowInputs& row, const Document& whole, Task task) {
  if (task == Task::seq2seq && !whole.source.empty())
    row.source_tokens.back() = whole.source.back();
  if (task != Task::classification || whole.ids.empty()) return;
  row.tokens.back() = whole.ids.back();
  if (!whole.token_types.empty()) row.token_types.back() = whole.token_types.back();
}

MicroBatch stack_rows(std::span<const RowInputs> rows, const ModelFacts& facts, std::int64_t seq,
                      std::int64_t length_multiple, RowLengths longest) {
  for (const RowInputs& row : rows) longest.cover(lengths_of(row));
  if (facts.fixed_length) length_multiple = seq;
  const std::int64_t length = padded_length(longest.tokens, seq, length_multiple);

  MicroBatch batch;
  batch["tokens"] = stack(rows, &RowInputs::tokens, length, facts.pad_token);
  batch["positions"] = stack(rows, &RowInputs::positions, length, facts.first_position);
  batch["token_types"] = stack(rows, &RowInputs::token_types, length, 0);
  batch["labels"] = stack(rows, &RowInputs::labels, length, no_label);
  batch["spans"] = stack_spans(rows, &RowInputs::spans, length, itself);

  HostArray& noise = batch["noise"];
  noise.shape = {std::ssize(rows)};
  for (const RowInputs& row : rows) noise.values.push_back(row.noise);

  if (facts.task == Task::seq2seq) {
    const std::int64_t source = padded_length(longest.source, seq, length_multiple);
    batch["source_tokens"] = stack(rows, &RowInputs::source_tokens, source, facts.pad_token);
    batch["source_spans"] = stack_spans(rows, &RowInputs::source_spans, source, itself);
    batch["cross_spans"] = stack_spans(rows, &RowInputs::cross_spans, length, first_source_token);
  }
  return batch;
}

}  // namespace plait
