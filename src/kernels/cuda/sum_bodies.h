// Large sums, each in two launches: of parts, and then of those. Unlike atomic additions, they
// round alike on every run.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/crew.h"

namespace plait::fused {

// An fp32 output.
struct Sums {
  float* data;
  bool accumulate;

  PLAIT_ANYWHERE void put(std::int64_t index, float value) const {
    data[index] = accumulate ? data[index] + value : value;
  }
};

// A row is a stretch of the `count` elements. The last may be short.
struct SumStretches {
  const float* x;
  Sums sums;  // [rows]
  bool squared;
  std::int64_t count;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    const std::int64_t start = row * width;
    float sum = 0;
    for_spots(crew, count - start < width ? count - start : width, [&](At at) {
      const auto terms = at.load(x + start);
      sum += At::sum([&](int i) { return squared ? terms[i] * terms[i] : terms[i]; });
    });
    sum = crew.sum(sum);
    if (crew.member() == 0) sums.put(row, sum);
  }
};

// Each line adds up every `lines`-th row of `dy`, for a bias's gradient. Given a norm's `x`, it
// does so for the weight's too.
struct SumColumns {
  Values dy, x;
  const float* mean;  // null for RMS norm
  const float* rstd;
  float *db_parts, *dw_parts;  // [lines, width], or null
  std::int64_t terms;
  std::int64_t lines, width;

  template <typename At>
  PLAIT_ANYWHERE void operator()(std::int64_t line, At at) const {
    typename At::Pack db{};
    typename At::Pack dw{};

    // A few rows at a time, so that their loads are in flight together.
    constexpr int together = 4;
    for (std::int64_t first = line; first < terms; first += together * lines) {
      std::array<typename At::Pack, together> upstream{};
      std::array<typename At::Pack, together> inputs{};
      const auto row = [&](int k) {
        return first + (k * lines) < terms ? first + (k * lines) : first;
      };
      for (int k = 0; k < together; ++k) upstream[k] = at.load(dy + (row(k) * width));
      if (x) {
        for (int k = 0; k < together; ++k) inputs[k] = at.load(x + (row(k) * width));
      }

      for (int k = 0; k < together; ++k) {
        const bool is_there = k == 0 || row(k) != first;
        const float center = mean != nullptr ? mean[row(k)] : 0;
        const float scale = x ? rstd[row(k)] : 0;
        for (int i = 0; i < At::size; ++i) {
          const float term = is_there ? upstream[k][i] : 0;
          db[i] += term;
          dw[i] += term * (inputs[k][i] - center) * scale;
        }
      }
    }
    if (db_parts != nullptr) at.store(db_parts + (line * width), db);
    if (dw_parts != nullptr) at.store(dw_parts + (line * width), dw);
  }
};

// The second half of `SumColumns`, in fp32. A row is one spot of one output.
struct SumParts {
  const float* parts;  // [outputs, width, columns]
  std::array<Sums, 2> outputs;
  std::int64_t columns;
  std::int64_t rows, width;

  template <typename Crew>
  PLAIT_ANYWHERE void operator()(std::int64_t row, const Crew& crew) const {
    using At = Crew::At;
    const int output = row * At::size < columns ? 0 : 1;
    const At at{(row * At::size) - (output * columns)};

    typename At::Pack sums{};
    for (int part = crew.member(); part < width; part += crew.size()) {
      const auto terms = at.load(parts + (((output * width) + part) * columns));
      for (int i = 0; i < At::size; ++i) sums[i] += terms[i];
    }
    for (int i = 0; i < At::size; ++i) sums[i] = crew.sum(sums[i]);
    if (crew.member() != 0) return;
    for (int i = 0; i < At::size; ++i) outputs[output].put(at.index + i, sums[i]);
  }
};

// Tokens in the order of their ids. A run has those of one id, and is summed in pieces, since that
// of padding may be half of the batch.
struct Runs {
  static constexpr std::int64_t longest_piece = 64;

  const std::int64_t* ids;
  std::int64_t first_id, end_id, padding_id;  // the table's rows count, except the padding row

  [[nodiscard]] PLAIT_ANYWHERE bool counts(std::int64_t token) const {
    return ids[token] >= first_id && ids[token] < end_id && ids[token] != padding_id;
  }
  [[nodiscard]] PLAIT_ANYWHERE bool starts_run(std::int64_t token) const {
    return token == 0 || ids[token - 1] != ids[token];
  }
};

// A line is a token. The first of each piece gets the piece's sum.
struct SumRuns {
  Runs runs;
  const std::int64_t* places;  // each token's row of `dy`
  Values dy;
  float* pieces;
  std::int64_t lines, width;

  template <typename At>
  PLAIT_ANYWHERE void operator()(std::int64_t line, At at) const {
    if (!runs.counts(line) || (!runs.starts_run(line) && line % Runs::longest_piece != 0)) return;
    auto sum = at.load(dy + (places[line] * width));
    for (std::int64_t token = line + 1;
         token < lines && token % Runs::longest_piece != 0 && !runs.starts_run(token); ++token) {
      const auto terms = at.load(dy + (places[token] * width));
      sum = At::make([&](int i) { return sum[i] + terms[i]; });
    }
    at.store(pieces + (line * width), sum);
  }
};

// The first token of each run adds the run's pieces to its row of the table.
struct AddRuns {
  Runs runs;
  const float* pieces;
  float* table;
  std::int64_t lines, width;

  template <typename At>
  PLAIT_ANYWHERE void operator()(std::int64_t line, At at) const {
    if (!runs.counts(line) || !runs.starts_run(line)) return;
    float* const row = table + ((runs.ids[line] - runs.first_id) * width);
    auto sum = at.load(row);
    for (std::int64_t token = line; token < lines && runs.ids[token] == runs.ids[line];
         token += Runs::longest_piece - (token % Runs::longest_piece)) {
      const auto terms = at.load(pieces + (token * width));
      sum = At::make([&](int i) { return sum[i] + terms[i]; });
    }
    at.store(row, sum);
  }
};

}  // namespace plait::fused
