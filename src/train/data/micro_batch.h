// From documents to the inputs that base/batch.h describes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/batch.h"
#include "io/token_file.h"
#include "train/data/images.h"

namespace plait {

// One row of each input, without padding.
struct RowInputs {
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> positions;
  std::vector<std::int64_t> token_types;
  std::vector<std::int64_t> labels;
  std::vector<std::int64_t> spans;  // two values for each token, as in the other spans
  std::vector<std::int64_t> source_tokens;
  std::vector<std::int64_t> source_spans;
  std::vector<std::int64_t> cross_spans;
  std::int64_t noise = 0;
  Image image;
};

struct RowLengths {
  std::int64_t tokens = 0;
  std::int64_t source = 0;

  void cover(const RowLengths& other) {
    tokens = std::max(tokens, other.tokens);
    source = std::max(source, other.source);
  }
};

inline RowLengths lengths_of(const RowInputs& row) {
  return {.tokens = std::ssize(row.tokens), .source = std::ssize(row.source_tokens)};
}

// Shifts the labels as the task demands, so that none points into another document.
void append_document(RowInputs& row, const Document& document, const ModelFacts& facts);

// For the document that was appended last, as a part of `whole`. If an encoder's input was cut, it
// still ends in its closing token, such as [SEP], as when transformers truncates.
void keep_closing_token(RowInputs& row, const Document& whole, Task task);

// Pads the rows to the longest of them and `longest`, rounded up as far as `seq` and
// `length_multiple` allow.
MicroBatch stack_rows(std::span<const RowInputs> rows, const ModelFacts& facts, std::int64_t seq,
                      std::int64_t length_multiple, RowLengths longest = {});

}  // namespace plait
