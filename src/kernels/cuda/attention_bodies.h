// What attention does between its products, as bodies of the kind in row_bodies.h. A row has the
// scores of one query, in a block of [batch, heads, queries, keys].
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/crew.h"
#include "kernels/cuda/split_extent.h"
#include "kernels/dropout.h"

namespace plait::fused {

// Turns the products of queries and keys into scores. A row may have padding after the last key.
struct Scoring {
  const float* products;
  const std::int64_t* spans;
  const std::int64_t* noise;
  const float* bias;   // [heads, offsets from -reach to reach], or null
  std::int64_t reach;  // greater offsets have the bias of the last
  SplitExtent queries, heads, keys;
  std::int64_t first_query, block_queries;
  std::int64_t window, salt;
  bool causal;
  float scale;
  Dropout mask;

  struct Query {
    std::int64_t place;       // in [batch, queries, heads]
    std::int64_t position;    // global, like the visible keys
    std::int64_t begin, end;  // of those
    const float* bias;        // at the offset 0
    std::uint64_t key;
  };

  [[nodiscard]] PLAIT_ANYWHERE Query query_of(std::int64_t row) const {
    const auto line = static_cast<std::uint32_t>(row) / static_cast<std::uint32_t>(block_queries);
    const std::int64_t batch = line / static_cast<std::uint32_t>(heads.size);
    const std::int64_t head = line - (batch * heads.size);
    const std::int64_t local = first_query + row - (line * block_queries);
    const std::int64_t token = (batch * queries.size) + local;
    const std::int64_t position = queries.global(local);

    const std::int64_t begin = spans[2 * token];
    const std::int64_t end = spans[(2 * token) + 1];
    return {.place = (token * heads.size) + head,
            .position = position,
            .begin = window > 0 && position - window >= begin ? position - window + 1 : begin,
            .end = causal && position < end ? position + 1 : end,
            .bias = bias != nullptr ? bias + (head * ((2 * reach) + 1)) + reach : nullptr,
            .key = query_key(row_key(noise[batch], salt), heads.global(head), position)};
  }

  [[nodiscard]] PLAIT_ANYWHERE bool sees(const Query& query, std::int64_t key) const {
    return key < keys.size && keys.global(key) >= query.begin && keys.global(key) < query.end;
  }

  [[nodiscard]] PLAIT_ANYWHERE std::int64_t offset(const Query& query, std::int64_t key) const {
    const std::int64_t exact = keys.global(key) - query.position;
    if (exact < -reach) return -reach;
    return exact > reach ? reach : exact;
  }

  // -∞ for the keys that are hidden.
  template <typename At>
  PLAIT_ANYWHERE At::Pack scores(const Query& query, std::int64_t start, At at) const {
    const auto plain = at.load(products + start);
    return At::make([&](int i) {
      if (!sees(query, at.index + i)) return -INFINITY;
      return (plain[i] * scale) + (bias != nullptr ? query.bias[offset(query, at.index + i)] : 0);
    });
  }

  template <typename At>
  PLAIT_ANYWHERE At::Pack dropout_factors(const Query& query, At at) const {
    if (mask.threshold == 0) return At::make([&](int /*i*/) { return mask.gain; });
    return At::make([&](int i) {
      return mask.factor(query.key, static_cast<std::uint32_t>(keys.global(at.index + i)));
    });
  }
};

// In fp32 the probabilities may replace the products.
struct Probabilities {
  Scoring scoring;
  Values dropped;  // the probabilities after dropout
  float* lse;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    using Pack = At::Pack;
    const Scoring::Query query = scoring.query_of(row);
    const HeldRow scores(crew, width,
                         [&](At at) { return scoring.scores(query, row * width, at); });

    float peak = -FLT_MAX;
    scores.each([&](At /*at*/, const Pack& own) {
      for (const float score : own) peak = fmaxf(peak, score);
    });
    peak = crew.max(peak);
    const float mass = scores.sum([&](const Pack& own, int i) { return quick_exp(own[i] - peak); });
    if (crew.member() == 0) lse[query.place] = peak + logf(mass);

    const float share = mass == 0 ? 0 : 1 / mass;
    scores.each([&](At at, const Pack& own) {
      const Pack factors = scoring.dropout_factors(query, at);
      at.store(dropped + (row * width),
               At::make([&](int i) { return quick_exp(own[i] - peak) * share * factors[i]; }));
    });
  }
};

// In fp32 the outputs may replace the products and `upstream`.
struct ScoreGradients {
  Scoring scoring;
  const float* upstream;  // the gradient of the probabilities after dropout
  const float* lse;
  const float* expected;  // each query's sum of `upstream` times those probabilities
  Values dropped, dproducts;
  float* dbias;  // [rows, offsets], which starts as zeros; or null
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    const Scoring::Query query = scoring.query_of(row);
    const std::int64_t start = row * width;
    const std::int64_t reach = scoring.reach;
    const std::int64_t center = (row * ((2 * reach) + 1)) + reach;
    const float own_lse = lse[query.place];
    const float own_expected = expected[query.place];

    float far_before = 0;
    float far_after = 0;
    for_spots(crew, width, [&](At at) {
      const auto scores = scoring.scores(query, start, at);
      const auto factors = scoring.dropout_factors(query, at);
      const auto ddropped = at.load(upstream + start);
      const auto chances = At::make(
          [&](int i) { return scores[i] == -INFINITY ? 0 : quick_exp(scores[i] - own_lse); });
      const auto dscores =
          At::make([&](int i) { return chances[i] * ((ddropped[i] * factors[i]) - own_expected); });
      at.store(dropped + start, At::make([&](int i) { return chances[i] * factors[i]; }));
      at.store(dproducts + start, At::make([&](int i) { return dscores[i] * scoring.scale; }));

      if (dbias == nullptr) return;
      for (int i = 0; i < At::size; ++i) {
        if (!scoring.sees(query, at.index + i)) continue;
        const std::int64_t offset = scoring.offset(query, at.index + i);
        if (offset == -reach) {
          far_before += dscores[i];
        } else if (offset == reach) {
          far_after += dscores[i];
        } else {
          dbias[center + offset] = dscores[i];
        }
      }
    });

    if (dbias == nullptr) return;
    far_before = crew.sum(far_before);
    far_after = crew.sum(far_after);
    if (crew.member() != 0) return;
    dbias[center - reach] = far_before;
    dbias[center + reach] = far_after;
  }
};

}  // namespace plait::fused
