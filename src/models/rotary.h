// The frequencies of rotary position embeddings, with the scalings that lengthen a model's context.
#pragma once

#include <cstdint>

#include "graph/ops.h"
#include "models/config.h"

namespace plait {

// Reads "rope_parameters", or the older "rope_theta" and "rope_scaling".
Rotary read_rotary(const Config& config, std::int64_t head_dim, std::int64_t positions);

}  // namespace plait
