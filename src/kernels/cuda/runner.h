// Chooses the kernel for each op on a GPU: one of Plait's own, a fused one of ATen's, or the plain.
#pragma once

#include <span>
#include <string_view>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/replayer.h"
#include "kernels/cuda/trials.h"

namespace plait::fused {

class Runner {
 public:
  Runner(at::Device device, AttentionSupport support, Launch launch, const Warn& warn);

  // Whether the call's launches depend on nothing but the call, and never make the host wait.
  [[nodiscard]] static bool can_replay(std::string_view op, const Call& call);

  void run(std::string_view op, const Call& call);

  // Makes an `add` in one kernel with a norm that follows and reads the sum. False if a kernel was
  // tried or fell back, which cannot be replayed.
  bool run_stretch(std::span<const HeldCall> calls);

 private:
  void choose(std::string_view op, plain::Operands& operands);
  void add_and_normalize(std::string_view op, plain::Operands& norm, const plain::Operands& add);
  void run_own(std::string_view op, plain::Operands& operands);

  at::Device device_;
  Attention attention_;
  Launch launch_;
  Trials trials_;
};

}  // namespace plait::fused
