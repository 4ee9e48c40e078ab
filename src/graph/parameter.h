// A trained tensor, as checkpoints and Hugging Face folders know it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace plait {

// How a parameter starts when no stored weights fill it: mean + deviation * N(0, 1).
struct Initializer {
  double mean = 0;
  double deviation = 0;
  std::int64_t zero_row = -1;  // an embedding's padding row

  bool operator==(const Initializer&) const = default;
};

// The graph may see more dimensions than are stored, such as [embed, qkv, heads, head_dim] for
// GPT-2's [768, 2304]. The elements are in the same row-major order in both.
struct Parameter {
  std::string name;                  // as transformers saves it
  std::vector<std::string> aliases;  // other names under which it may be stored, if tied
  std::vector<std::int64_t> stored_shape;
  Initializer initializer;

  // A task's head, which a pretrained model may lack. Any other unfilled weight is an error.
  bool may_be_new = false;

  // It is held once, in the type that the model computes in, and has no gradient.
  bool frozen = false;

  // One of batch norm's running statistics. It is fp32, and the optimizer keeps no state for it.
  bool statistic = false;

  // For a buffer of integers or booleans, its type as safetensors spells it, such as "I64". Files
  // have it in that type, and not in the weights'.
  std::string integer_type;

  [[nodiscard]] std::int64_t count() const {
    std::int64_t product = 1;
    for (const std::int64_t size : stored_shape) product *= size;
    return product;
  }

  bool operator==(const Parameter&) const = default;
};

}  // namespace plait
