// What kernels borrow beside a rank's planned block, estimated from their operands' sizes.
#pragma once

#include "base/build.h"
#include "compile/program.h"

namespace plait {

// Each is the most that the rank's kernels hold at once.
Bytes cpu_scratch(const Program& program, const Place& place, int threads, const Build& build);
Bytes gpu_scratch(const Program& program, const Place& place);

bool is_convolution(const Node& node);
bool is_left_to_aten(const Node& node);  // an imported operator, or its gradient

}  // namespace plait
