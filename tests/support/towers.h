// A model with two branches that share nothing until the head.
#pragma once

#include "models/layers.h"

namespace plait {

// Each tower has its own table of words and some MLPs. The second table is a block, and so counts
// as a layer.
inline Graph two_towers(const ModelOptions& options, int first_layers, int second_layers,
                        std::int64_t width) {
  Builder builder;
  const Scope root = Scope(builder, options).with_deviation(0.2);
  const Dim vocab{role::vocab, 11};
  const Dim embed{"embed", width};

  const auto tower = [&](const Scope& s, Value x, int layers) {
    for (int layer = 0; layer < layers; ++layer) {
      builder.next_block();
      const Value hidden = linear(s / layer / "up", x, {{role::mlp, 2 * width}}, Bias::yes);
      x = x + linear(s / layer / "down", activate(hidden, Activation::relu), {embed}, Bias::no);
    }
    builder.next_block();
    return x;
  };
  const Words words(root / "words", vocab, embed, {.tied = false});
  const Value first = tower(root / "first", words.embed(input(root, "tokens")), first_layers);
  const Value second =
      tower(root / "second", lookup(root / "table", "tokens", vocab, embed), second_layers);
  return builder.finish({{"loss", words.loss(root, first + second)}});
}

}  // namespace plait
