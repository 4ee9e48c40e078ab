// What GPT-2 and GPT-Neo have around their blocks: learned positions, a last norm and the head.
#pragma once

#include <cstdint>
#include <string>

#include "models/architectures.h"
#include "models/layers.h"
#include "models/settings.h"

namespace plait {

// `c` has the model's sizes, and `block(scope, x, c, layer)` is one of its layers.
template <typename Sizes, typename Block>
Model gpt_decoder(const Scope& root, const Config& config, const std::string& architecture,
                  const Sizes& c, std::int64_t layers, Block block) {
  const ModelFacts facts{
      .architecture = architecture,
      .base_prefix = "transformer.",
      .vocab = c.vocab.size,
      .max_length = c.positions.size,
  };
  const Scope model = root.with_deviation(read_deviation(config));
  const Scope s = model / "transformer";

  const Words words(s / "wte", c.vocab, c.embed, {.tied = read_tied(config, true)});
  Value x = words.embed(input(s, "tokens"));
  x = dropout(s / "drop", x + lookup(s / "wpe", "positions", c.positions, c.embed),
              c.embed_dropout);

  for (std::int64_t layer = 0; layer < layers; ++layer) {
    s.builder().next_block();
    x = block(s / "h" / layer, x, c, layer);
  }

  s.builder().next_block();
  return {facts, words.loss(model, layer_norm(s / "ln_f", x, c.eps))};
}

}  // namespace plait
