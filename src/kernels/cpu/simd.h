// The way into the kernels of simd/, which are compiled for several instruction sets. Each call
// goes to the best one that this CPU has.
#pragma once

#include <string>
#include <string_view>

#include "kernels/cpu/context.h"

namespace plait::cpu {

// Null if there is none for the op.
Kernel find_simd_kernel(std::string_view op);

// Copies between two matrices of one shape and any types.
void convert(const Team& team, const Matrix& from, const Matrix& to);

// For a product whose operands are all fp32.
void multiply_fp32(const Team& team, Workspace& workspace, const Product& product);

// For a product with a few rows, whose `a` is not transposed.
void multiply_unpacked(Context& context, const Product& product);

std::string describe_simd();

}  // namespace plait::cpu
