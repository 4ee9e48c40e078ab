// Low-rank adaptation (Hu et al., 2021): the model's weights are frozen, and some of its linear
// layers gain a trained product of two thin matrices. Those have the names and shapes that PEFT
// gives them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace plait {

struct Lora {
  std::int64_t rank = 8;
  double alpha = 16;
  double dropout = 0;

  // Layers' names, or their last parts, such as "q_proj". If empty, every linear layer of the
  // blocks.
  std::vector<std::string> targets;

  // As from PEFT's `target_parameters`, whose product has the layout of the stored weight.
  bool adapts_parameters = false;

  [[nodiscard]] double scale() const { return alpha / static_cast<double>(rank); }
};

// After a layer's name. The first is [rank, inputs], and the second [outputs, rank].
constexpr std::string_view lora_down = ".lora_A.weight";
constexpr std::string_view lora_up = ".lora_B.weight";

// With `trains_head`, the task's own head stays trained too. Refuses a target that names no layer.
Graph add_lora(Graph model, const Lora& lora, bool trains_head);

// By the name of its weight, each adapted layer: whether it stores inputs first, as GPT-2's do.
std::map<std::string, bool> adapted_weights(const Graph& model);

}  // namespace plait
