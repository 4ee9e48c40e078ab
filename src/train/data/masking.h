// Draws the masks of a masked language model, at the rates of BERT and of transformers' collator.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/token_file.h"

namespace plait {

struct Masking {
  std::int64_t vocab = 0;
  Token mask_token = 0;
  std::vector<Token> special_tokens;  // sorted; never masked

  [[nodiscard]] bool is_special(std::int64_t token) const;
};

// Reads the tokenizer's files, or else "mask_token_id" in config.json. Needs no Python.
Masking read_masking(const Path& model_folder, const ModelFacts& facts);

// Labels 15% of the tokens with themselves. Of those, 80% become the mask and 10% a random word.
void draw_masks(const Masking& masking, std::uint64_t key, std::span<std::int64_t> tokens,
                std::span<std::int64_t> labels);

}  // namespace plait
