// Settings that the configs of several architectures share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ops.h"
#include "models/config.h"
#include "models/layers.h"

namespace plait {

constexpr std::int64_t most_layers = 4096;

inline std::int64_t read_layers(const Config& setting, std::int64_t fallback) {
  return setting.integer(fallback, 1, most_layers);
}

inline double read_deviation(const Config& config) {
  return config["initializer_range"].positive(0.02);
}

inline bool read_tied(const Config& config, bool fallback) {
  return config["tie_word_embeddings"].flag(fallback);
}

inline Bias read_bias(const Config& setting, bool fallback) {
  return setting.flag(fallback) ? Bias::yes : Bias::no;
}

// The activation that transformers knows by the setting's name, or by `name`, taken from it.
Activation read_activation(const Config& setting, std::string_view fallback);
Activation find_activation(std::string_view name, const Config& setting);

// The size of a head, where the heads make up the embedding.
Dim divide_into_heads(const Dim& embed, const Dim& heads);

// The word table's row for "pad_token_id", or -1 for none.
std::int64_t read_padding_row(const Config& config, const Dim& vocab, std::int64_t fallback);

// The one of `classes` that "architectures" names. It is the first if the config names none, or
// names `bare`, the model without a head, or the model as it was pretrained.
std::string read_architecture(const Config& config, std::string_view bare,
                              std::initializer_list<std::string_view> classes);

// The name of each of a classifier's classes.
std::vector<std::string> read_classes(const Config& config);

// The window that a layer of this kind has: `window` if it is named `local`, 0 if `global`.
std::int64_t read_window(const Config& kind, std::string_view global, std::string_view local,
                         std::int64_t window);

// Refuses a list that does not describe each of the model's layers.
void require_layers(const Config& list, std::int64_t described, std::int64_t layers);

// Refuses a flag that does not have the only value that Plait supports.
void require_flag(const Config& setting, bool supported, std::string_view lacking);

}  // namespace plait
