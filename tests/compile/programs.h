// Compiles small models for the compiler's tests.
#pragma once

#include "compile/compile.h"
#include "models/model.h"
#include "support/configs.h"

namespace plait {

constexpr std::int64_t test_rows = 2;  // for each replica
constexpr std::int64_t test_seq = 24;

inline Program program_of(std::string_view family, const Sizes& sizes, const Strategy& strategy,
                          DType dtype = DType::fp32) {
  const ModelOptions options{
      .dtype = dtype, .batch = test_rows * strategy.mesh.dp, .seq = test_seq, .dropout = 0.1};
  return compile(build_model(config_of(family, sizes), options), {}, strategy);
}

}  // namespace plait
