// Runs a batch of prompts through a program from `compile_generation`, on one rank.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "models/model.h"
#include "runtime/executor.h"

namespace plait {

using TokenIds = std::vector<std::int64_t>;

struct Prompt {
  TokenIds ids;
  TokenIds types;           // if the model has them
  std::int64_t pick = 0;    // for an encoder: the position to predict at
  std::int64_t number = 0;  // of the user's prompt that it comes from
};

struct DecoderShape {
  std::int64_t rows = 1;   // over all replicas, a multiple of their number
  std::int64_t chunk = 1;  // the most tokens of a row in one run
};

// All ranks make the same calls, and get the same logits: [rows, vocab].
class Decoder {
 public:
  Decoder(Executor& executor, const ModelFacts& facts, DecoderShape shape, int replica);

  // For the first new token of each prompt, or for an encoder's prediction.
  std::vector<float> begin(std::span<const Prompt> prompts);

  // For the token after these, which are one for each prompt, or `finished`.
  static constexpr std::int64_t finished = -1;
  std::vector<float> advance(const TokenIds& tokens);

 private:
  std::vector<float> encode();
  std::vector<float> decode(std::int64_t count);
  [[nodiscard]] MicroBatch source_inputs(Range columns) const;

  Executor& executor_;
  const ModelFacts& facts_;
  DecoderShape shape_;
  Range own_;  // this replica's rows

  std::vector<Prompt> prompts_;  // one for each row; spare rows repeat the last
  std::vector<TokenIds> rows_;   // the decoder's tokens, padded at the front to one length
  TokenIds paddings_;
  std::int64_t cached_ = 0;  // columns of `rows_`
};

}  // namespace plait
