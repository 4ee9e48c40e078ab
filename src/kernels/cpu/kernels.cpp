#include "kernels/cpu/kernels.h"

#include "base/error.h"
#include "kernels/cpu/context.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/stack.h"

namespace plait {
namespace {

cpu::Kernel find_kernel(std::string_view op) {
  if (op == "matmul") return cpu::matmul;
  if (op == "stack") return cpu::stack;
  if (op == "unstack") return cpu::unstack;
  return cpu::find_simd_kernel(op);
}

}  // namespace

TunedKernels::TunedKernels(int threads) : context_(std::make_unique<cpu::Context>(threads)) {}

TunedKernels::~TunedKernels() = default;

bool TunedKernels::run(std::string_view op, const Call& call) {
  const cpu::Kernel kernel = find_kernel(op);
  if (kernel == nullptr) return false;

  kernel(*context_, call);
  return true;
}

std::string TunedKernels::describe() {
#ifdef PLAIT_WITH_ONEDNN
  return text("{}, {}", cpu::describe_onednn(), cpu::describe_simd());
#else
  return cpu::describe_simd();
#endif
}

}  // namespace plait
