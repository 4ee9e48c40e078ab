// What the data loader hands to the executor: a model's inputs, by name.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace plait {

// The label of a position that takes no part in the loss, as in transformers.
constexpr std::int64_t no_label = -100;

struct HostArray {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> values;  // row-major
  std::vector<float> reals;          // in place of `values`, for an input of a floating-point type

  bool operator==(const HostArray&) const = default;
};

// One replica's rows of one micro-batch, whole in every other dimension. There may be no rows, and
// the lengths may differ between micro-batches. A model reads those inputs that it needs.
//
//   tokens         [batch, seq]        token ids
//   positions      [batch, seq]        each token's place in its document
//   token_types    [batch, seq]        segment ids, for encoders that have them
//   labels         [batch, seq]        what to predict at each position: already shifted
//   spans          [batch, seq, 2]     the [begin, end) of the token's document within the row;
//                                      a padding token is a document of its own
//   noise          [batch]             the row's random key: a hash of seed, step and row
//
// Encoder-decoder models also read:
//
//   source_tokens  [batch, source]
//   source_spans   [batch, source, 2]
//   cross_spans    [batch, seq, 2]     the source tokens that a target token reads; never empty
//
// Models of images read one in each row. A classifier's `seq` is 1.
//
//   pixels            [batch, height, width, color]
//   source_positions  [batch, source]  for a transformer, whose `source` is the image's patches
//   places            [batch, seq]     the patch that stands at each position, or -1
//
// Any other name may be an input too. One without a `batch` dimension is the same on all replicas.
using MicroBatch = std::map<std::string, HostArray, std::less<>>;

}  // namespace plait
