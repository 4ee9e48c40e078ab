// Chooses the kernel for each op on a GPU: one of Plait's own, a fused one of ATen's, or the plain.
#pragma once

#include <optional>
#include <string_view>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/trials.h"

namespace plait::fused {

class Runner {
 public:
  // `has_flash` says whether the card can run flash attention.
  Runner(at::Device device, bool has_flash, Launch launch, Warn warn);

  // It holds an `add` back, to make it in one kernel with a norm if that reads the sum next.
  void run(std::string_view op, const Call& call);

  // Runs what is held back. Call it before anything else uses the stream.
  void flush();

 private:
  struct Sum {
    at::Tensor first;
    at::Tensor second;
    at::Tensor total;
  };

  [[nodiscard]] bool can_join_sum(std::string_view op, const plain::Operands& operands) const;
  void add_and_normalize(std::string_view op, plain::Operands& operands);
  void run_own(std::string_view op, plain::Operands& operands);
  void adamw(plain::Operands& operands);
  void head_loss(plain::Operands& operands);

  at::Device device_;
  bool has_flash_;
  Launch launch_;
  Trials trials_;
  std::optional<Sum> held_;
  bool has_tried_loss_ = false;
};

}  // namespace plait::fused
