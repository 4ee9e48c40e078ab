#include "train/generate/sampling.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace plait {
namespace {

float largest_of(std::span<const float> logits) {
  if (std::ranges::any_of(logits, [](float logit) { return !std::isfinite(logit); })) {
    fail("the model gives logits that are not finite; check its weights, or use --precision fp32");
  }
  return std::ranges::max(logits);
}

void normalize(std::vector<TokenOdds>& choices) {
  double sum = 0;
  for (const TokenOdds& choice : choices) sum += choice.probability;
  for (TokenOdds& choice : choices) choice.probability /= sum;
}

}  // namespace

std::vector<TokenOdds> candidates_of(std::span<const float> logits, const Sampling& sampling) {
  const float largest = largest_of(logits);
  std::vector<TokenOdds> choices(logits.size());
  for (std::int64_t token = 0; token < std::ssize(logits); ++token) {
    choices[token] = {token, std::exp((logits[token] - largest) / sampling.temperature)};
  }

  const auto is_likelier = [](const TokenOdds& a, const TokenOdds& b) {
    return a.probability != b.probability ? a.probability > b.probability : a.token < b.token;
  };
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(choices)) {
    std::ranges::nth_element(choices, choices.begin() + sampling.top_k, is_likelier);
    choices.resize(sampling.top_k);
  }
  std::ranges::sort(choices, is_likelier);
  normalize(choices);

  std::size_t kept = 0;
  for (double mass = 0; kept < choices.size() && mass < sampling.top_p; ++kept)
    mass += choices[kept].probability;
  choices.resize(kept);
  normalize(choices);
  return choices;
}

std::int64_t choose_token(std::span<const float> logits, const Sampling& sampling,
                          std::uint64_t random) {
  if (sampling.temperature == 0)
    return std::ranges::find(logits, largest_of(logits)) - logits.begin();

  const std::vector<TokenOdds> choices = candidates_of(logits, sampling);
  double left = std::ldexp(static_cast<double>(random >> 11U), -53);
  for (const auto& [token, probability] : choices) {
    left -= probability;
    if (left < 0) return token;
  }
  return choices.back().token;
}

}  // namespace plait
