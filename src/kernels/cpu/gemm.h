// Matrix products of any size and floating-point type. simd/large_product.h does the arithmetic in
// fp32, and mostly in bf16 on AMD's CPUs with AVX-512 BF16. oneDNN, if it is built in, does it in
// the other 16-bit types that the CPU has. All other factors are widened to fp32.
#pragma once

#include <memory>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/team.h"
#include "kernels/cpu/workspace.h"

namespace plait::cpu {

// y = a b + bias, summed in fp32.
struct Product {
  Factor a;
  Factor b;                 // has the type of `a`
  Matrix y;                 // has that type too, or is fp32
  float* bias = nullptr;    // one for each column, if any
  bool accumulate = false;  // add to `y`, which is then fp32

  // What makes one block of `y`.
  [[nodiscard]] Product part(Range rows, Range columns) const;

  // The terms from a stretch of the summed dimension. Run in order, the slices make the whole.
  [[nodiscard]] Product slice(Range depth) const;
};

class Onednn;

class Gemm {
 public:
  Gemm(const Team& team, Workspace& workspace);
  ~Gemm();

  void multiply(const Product& product);

  // Whether Plait's own products take this type as it is, two terms at a time.
  static bool pairs_up(DType dtype);

 private:
  void multiply_tile(const Product& product);
  void multiply_slice(const Product& product);
  [[nodiscard]] bool takes_as_it_is(DType dtype) const;
  Factor in_arithmetic_type(const Factor& factor, Scratch& scratch) const;

  const Team& team_;
  Workspace& workspace_;
  std::unique_ptr<Onednn> onednn_;  // null in a build without it
};

}  // namespace plait::cpu
