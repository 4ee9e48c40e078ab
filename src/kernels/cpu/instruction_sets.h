// What a build that has only Highway's headers needs in place of its library.
#pragma once

#include <cstdint>

namespace plait::cpu {

// Those of simd.cpp's sets that this CPU and its system support, as Highway's bits.
std::int64_t instruction_sets();

}  // namespace plait::cpu
