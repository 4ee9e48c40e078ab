// All that a C++ program needs to define a model and train it. docs/cpp.md has a guide.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "api/engine.h"
#include "api/engine_job.h"
#include "base/error.h"
#include "models/layers.h"
#include "train/job.h"

namespace plait {

// `loss` writes the model for one device, and returns the sum of its loss over a micro-batch.
// Matrices start with a standard deviation of 0.02, unless a scope says otherwise.
ModelDefinition define_model(std::function<Value(const Scope& root)> loss);

// The inputs with which a language model learns to predict each row's next tokens. Rows may differ
// in length, and are padded to a multiple of `length_multiple`.
MicroBatch next_token_batch(std::span<const std::vector<std::int32_t>> rows,
                            std::int64_t length_multiple = 1);

}  // namespace plait
