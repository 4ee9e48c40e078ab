// The libraries' attention on a GPU: cuDNN's where that fits, or else flash attention.
#pragma once

#include <utility>

#include "kernels/aten/operands.h"
#include "kernels/cuda/warn.h"

namespace plait::fused {

// What the card can run.
struct AttentionSupport {
  bool flash = false;
  bool cudnn = false;  // and runs faster than flash attention
};

class Attention {
 public:
  Attention(AttentionSupport support, Warn warn) : support_(support), warn_(std::move(warn)) {}

  // False if neither can do the call.
  bool try_forward(plain::Operands& op);
  bool try_backward(plain::Operands& op);

 private:
  bool try_cudnn(void (*kernel)(plain::Operands&), plain::Operands& op);

  AttentionSupport support_;
  Warn warn_;
};

}  // namespace plait::fused
