// What NCCL takes of a rank's GPU, from figures that its users report. docs/memory.md names them.
#pragma once

#include "compile/program.h"

namespace plait {

// For a program without nodes, it is what the mesh usually needs.
Bytes nccl_buffers(const Program& program, const Place& place, int islands);

}  // namespace plait
