// The pieces in which kernels work. They decide how much scratch memory a kernel borrows, which the
// compiler forecasts.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/dtype.h"
#include "base/heads.h"
#include "base/range.h"

namespace plait::cpu {

// A product is cut into tiles of its result, a tile into slices of the summed dimension, and a
// slice into panels of columns.
constexpr std::int64_t tile_side = 4096;
constexpr std::int64_t slice_depth = 4096;
constexpr std::int64_t panel_columns = 1024;

// A large product sums this many terms at a time, or pairs of them in bf16. Only that decides the
// order of a sum, so results depend on neither the threads nor the cache. CPUs with pair products
// have the cache for longer blocks, and so pass over the result less often.
constexpr std::int64_t block_steps(bool with_pair_products) {
  return with_pair_products ? 768 : 384;
}
constexpr std::int64_t most_block_columns = 384;

// The head's loss takes a chunk of tokens at a time, and a block of words. A chunk is padded to a
// multiple of `token_step` with tokens that have no input and no gradient.
constexpr std::int64_t block_words = 2048;
constexpr std::int64_t token_step = 16;
constexpr std::int64_t most_chunk_tokens = 1024;

constexpr std::int64_t chunk_tokens(std::int64_t words, DType dtype) {
  constexpr Bytes logit_bytes = Bytes{64} << 20;
  const std::int64_t fitting = logit_bytes / (words * size_of(dtype)) / token_step * token_step;
  return std::clamp(fitting, 4 * token_step, most_chunk_tokens);
}

// In attention's gradient, one thread takes all the query heads that read a KV head and sums their
// terms as it goes, unless that would load the threads unevenly.
constexpr bool takes_readers_together(std::int64_t rows, const HeldHeads& held, int threads) {
  const std::int64_t kv_heads = held.keys.size();
  return held.is_even() && (held.queries.size() == kv_heads || rows * kv_heads % threads == 0);
}

}  // namespace plait::cpu

namespace plait::plain {

// Keeps the memory for attention's scores linear in the length of the sequence.
constexpr std::int64_t query_block = 128;

// Enough that the products of a chunk of the head's loss are not limited by reading the head.
constexpr std::int64_t chunk_tokens = 512;

// AdamW has seven temporaries, so it takes a large weight in slices.
constexpr std::int64_t adamw_slice(std::int64_t count) {
  return std::min(count, std::max<std::int64_t>(divide_up(count, 8), 1 << 20));
}

}  // namespace plait::plain

namespace plait::fused {

// Each chunk of the head's loss reads the head twice and adds to its gradient, so chunks are few.
constexpr Bytes most_logit_bytes = Bytes{640} << 20;

// Beyond heads of 192, flash attention's gradient fits in the shared memory of consumer cards only
// at 256 without dropout.
constexpr bool suits_flash(DType dtype, std::int64_t head_dim, double rate, bool has_bias) {
  if (dtype == DType::fp32 || has_bias || rate >= 1) return false;
  return head_dim % 8 == 0 && (head_dim <= 192 || (head_dim == 256 && rate == 0));
}

}  // namespace plait::fused
