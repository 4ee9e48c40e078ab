// The weights that a job starts from: its model's, and over those an adapter's.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "io/pretrained.h"
#include "train/job.h"

namespace plait {

class StartingWeights {
 public:
  // Refuses to leave a frozen parameter, or a tensor of the adapter, without its other half.
  StartingWeights(const Job& job, const Path& model_folder, std::span<const Parameter> parameters,
                  std::string_view base_prefix);

  // False for a new head or a new adapter, which the caller initializes.
  [[nodiscard]] bool has(const Parameter& parameter) const;

  void read(const Parameter& parameter, std::int64_t begin, std::span<float> values) const;

  [[nodiscard]] DType dtype() const { return base_.dtype(); }

  [[nodiscard]] bool is_in_adapter(const Parameter& parameter) const;

  // Whether an import has computed it, so that no model's folder stores it.
  [[nodiscard]] bool is_constant(const Parameter& parameter) const;

 private:
  [[nodiscard]] PretrainedWeights open_base(const Job& job, const Path& model_folder,
                                            std::span<const Parameter> parameters,
                                            std::string_view base_prefix) const;

  std::optional<TensorSetReader> constants_;
  PretrainedWeights base_;
  std::optional<TensorSetReader> adapter_;
};

// Those that a checkpoint holds.
std::vector<Parameter> trained_among(std::span<const Parameter> parameters);

}  // namespace plait
