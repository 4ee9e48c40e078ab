// The layers that models of images share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "graph/image_ops.h"
#include "models/config.h"
#include "models/layers.h"

namespace plait {

// From "image_size", which is a number or [height, width], and "num_channels".
ImageFacts read_image(const Config& config);

// The facts of `name`ForImageClassification, whose other layers are under `base`.
ModelFacts classifier_facts(const Config& config, std::string_view name, const Scope& base,
                            const ImageFacts& image);

// The inputs that base/batch.h describes: [batch, height, width, color], and [batch, 1].
Value pixels(const Scope& s, const ImageFacts& image);
Value one_for_each_image(const Scope& s, const std::string& name);

// Without a bias, as PyTorch's Conv2d and BatchNorm2d declare their parameters.
Value convolution(const Scope& s, Value x, const Dim& out, const Window& window);
Value batch_norm(const Scope& s, Value x);

// The loss of telling the image's class from x [batch, 1, embed].
Value image_class_loss(const Scope& s, Value x, std::int64_t classes);

// A transformer over an image's patches (Dosovitskiy et al., 2021).
struct Encoder {
  struct Names {
    std::string_view first_norm, query, key, value, output, second_norm, up, down;
  };

  Names names;
  ImageFacts image;
  Dim embed, heads, head_dim, mlp;
  std::int64_t patch = 0;
  std::int64_t layers = 0;
  Activation activation{};
  double sharpness = 1;  // the activation is f(sharpness * x) / sharpness
  double eps = 0;
  Bias qkv_bias = Bias::yes;
  double attention_dropout = 0;
  std::optional<double> hidden_dropout;  // CLIP and SigLIP have no such layers
};

struct EncoderDefaults {
  std::int64_t patch = 0;
  std::string_view activation;
  double eps = 0;
  bool has_class_token = true;
  bool reads_head_dim = false;
};

// Reads the keys that all such models have, which leaves out the dropout rates and `qkv_bias`.
Encoder read_encoder(const Config& config, const Encoder::Names& names,
                     const EncoderDefaults& defaults);

// [batch, rows of patches, columns of patches, embed]
Value embed_patches(const Scope& s, const Encoder& c, Bias bias);

// Adds to each of x [batch, source, embed] its row of `table`.
Value add_positions(Value x, Value table);

Value encoder_block(const Scope& s, Value x, const Encoder& c);

// Gives each parameter so far the alias that these replacements make of its name. transformers 5
// saves some weights under other names than it has for them in memory.
void add_aliases(Builder& builder,
                 std::initializer_list<std::pair<std::string_view, std::string_view>> replacements);

}  // namespace plait
