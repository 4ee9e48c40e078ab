// What each op should give, from PyTorch's high-level operators and autograd, in double.
#pragma once

#include "kernels/harness.h"

namespace plait::harness {

// The outputs of a case, in fp32.
Arrays reference_results(const Case& test);

// T5's buckets of the offsets from -reach to reach, by the tensor operations that transformers
// uses.
std::vector<std::int64_t> reference_buckets(std::int64_t reach, bool causal, std::int64_t buckets,
                                            std::int64_t max_distance);

}  // namespace plait::harness
