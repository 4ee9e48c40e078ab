// Products of 16-bit factors on oneDNN's matmul. Only in a build with PLAIT_WITH_ONEDNN.
#pragma once

#include <memory>
#include <string>

#include "kernels/cpu/gemm.h"

namespace plait::cpu {

class Onednn {
 public:
  Onednn() = default;
  Onednn(const Onednn&) = delete;
  Onednn& operator=(const Onednn&) = delete;
  virtual ~Onednn() = default;

  // A type that the CPU lacks is emulated at a fraction of the speed of fp32, or not at all.
  [[nodiscard]] virtual bool has_arithmetic(DType dtype) const = 0;

  virtual void multiply(const Product& product, Scratch& scratch) = 0;
};

std::unique_ptr<Onednn> open_onednn(int threads);

std::string describe_onednn();

}  // namespace plait::cpu
