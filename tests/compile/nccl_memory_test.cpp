#include "compile/nccl_memory.h"

#include <gtest/gtest.h>

#include "compile/programs.h"

namespace plait {
namespace {

constexpr Bytes group = Bytes{600} << 20;
constexpr Bytes peer = Bytes{450} << 20;

// Every weight has a multiple of 8 elements, and some no multiple of 3.
constexpr Sizes sizes{
    .layers = 4, .heads = 4, .kv_heads = 4, .head_dim = 8, .mlp = 16, .vocab = 16};

Bytes buffers_for(const Strategy& strategy, DType dtype = DType::fp32, const Place& place = {}) {
  return nccl_buffers(program_of("llama", sizes, strategy, dtype), place, /*islands=*/1);
}

TEST(NcclMemory, CountsEachGroupThatARankJoins) {
  EXPECT_EQ(buffers_for({}), 0);
  EXPECT_EQ(buffers_for({.mesh = {.dp = 8}}), group);

  // Its replicas, both neighbours, and all ranks for the gradient's norm and the loss.
  EXPECT_EQ(buffers_for({.mesh = {.pp = 4, .dp = 2}}, DType::fp32, {.pp = 1}), 4 * group);
}

TEST(NcclMemory, CountsEachPeerWherePartsAreUnequal) {
  EXPECT_EQ(buffers_for({.mesh = {.dp = 4}, .zero = 3}), group);
  EXPECT_EQ(buffers_for({.mesh = {.dp = 3}, .zero = 3}), group + (2 * peer));
  EXPECT_EQ(buffers_for({.mesh = {.dp = 9}, .zero = 1}), group + (7 * peer));
}

TEST(NcclMemory, CountsEachPeerForSumsInSixteenBitsAndForServers) {
  EXPECT_EQ(buffers_for({.mesh = {.tp = 4}}), group);
  EXPECT_EQ(buffers_for({.mesh = {.tp = 2}}, DType::bf16), group);
  EXPECT_EQ(buffers_for({.mesh = {.tp = 4}}, DType::bf16), group + (3 * peer));
  EXPECT_EQ(buffers_for({.mesh = {.dp = 4}, .servers = 1}), group + (3 * peer));
}

}  // namespace
}  // namespace plait
