// Chooses the next token from its logits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace plait {

// As in transformers: the temperature applies first, then `top_k`, then `top_p`.
struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token
  std::int64_t top_k = 0;  // 0 for no limit
  double top_p = 1;
};

struct TokenOdds {
  std::int64_t token = 0;
  double probability = 0;
};

// The tokens that may be drawn, from the likeliest. The temperature is above 0.
std::vector<TokenOdds> candidates_of(std::span<const float> logits, const Sampling& sampling);

// A pure function of `random`, which is any random word. Fails if a logit is NaN.
std::int64_t choose_token(std::span<const float> logits, const Sampling& sampling,
                          std::uint64_t random);

}  // namespace plait
