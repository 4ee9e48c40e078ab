// The tuned CPU kernels: Highway's, and oneDNN's for some products in a 16-bit type.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "kernels/tensor.h"

namespace plait {

namespace cpu {
struct Context;
}

// Each rank has its own, and one thread at a time uses it. It keeps its scratch memory and its
// oneDNN primitives, so a step that it has seen before maps no memory and generates no code.
class TunedKernels {
 public:
  explicit TunedKernels(int threads);
  ~TunedKernels();

  // Returns false, having done nothing, for an op that is left to the ATen kernels.
  bool run(std::string_view op, const Call& call);

  // The libraries and the instruction set in use, such as "oneDNN 3.13, Highway 1.4 (AVX2)".
  static std::string describe();

 private:
  std::unique_ptr<cpu::Context> context_;
};

}  // namespace plait
