// The elementwise non-linearities, and the names that they have in a graph.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace plait {

enum class Activation : std::uint8_t { gelu, gelu_tanh, relu, silu, tanh };

inline constexpr std::array<std::string_view, 5> activation_names = {"gelu", "gelu_tanh", "relu",
                                                                     "silu", "tanh"};

inline std::string_view name_of(Activation kind) {
  return activation_names.at(static_cast<std::size_t>(kind));
}

inline std::optional<Activation> parse_activation(std::string_view name) {
  for (std::size_t index = 0; index < activation_names.size(); ++index) {
    if (activation_names[index] == name) return static_cast<Activation>(index);
  }
  return std::nullopt;
}

}  // namespace plait
