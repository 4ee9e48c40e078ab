// What a tuned kernel has to work with, besides its operands.
#pragma once

#include "kernels/cpu/gemm.h"
#include "kernels/cpu/rotations.h"
#include "kernels/cpu/team.h"
#include "kernels/cpu/workspace.h"
#include "kernels/tensor.h"

namespace plait::cpu {

struct Context {
  Team team;
  Workspace workspace;
  Gemm gemm{team, workspace};
  Rotations rotations;

  explicit Context(int threads) : team(threads) {}
};

using Kernel = void (*)(Context&, const Call&);

}  // namespace plait::cpu
