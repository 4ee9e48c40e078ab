// A kernel of Plait's own is used only once it has agreed with ATen's on the device at hand.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "kernels/aten/operands.h"
#include "kernels/cuda/warn.h"

namespace plait::fused {

class Trials {
 public:
  using Kernel = std::function<void(plain::Operands&)>;

  explicit Trials(Warn warn) : warn_(std::move(warn)) {}

  // Runs `own` if the kernel of this name has passed, and `reference` if it has failed. Otherwise
  // it runs both, `own` on copies of the outputs, and waits for the device to compare them.
  void run(const std::string& name, const Kernel& own, const Kernel& reference,
           plain::Operands& op);

  [[nodiscard]] bool is_decided(const std::string& name) const { return passed_.contains(name); }

  // How often it has run a reference.
  [[nodiscard]] std::int64_t doubts() const { return doubts_; }

 private:
  void reject(const std::string& name, const std::string& cause);

  Warn warn_;
  std::map<std::string, bool> passed_;
  std::int64_t doubts_ = 0;
};

}  // namespace plait::fused
