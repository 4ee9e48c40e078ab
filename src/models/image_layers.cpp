#include "models/image_layers.h"

#include <algorithm>

#include "base/error.h"
#include "models/settings.h"

namespace plait {
namespace {

constexpr std::int64_t longest_side = 1 << 15;
constexpr double batch_norm_eps = 1e-5;

std::pair<std::int64_t, std::int64_t> read_sides(const Config& setting, std::int64_t fallback) {
  const std::vector<Config> sides =
      setting.is_list() ? setting.items() : std::vector{setting, setting};
  if (sides.size() != 2) setting.reject("it must be a number, or [height, width]");
  return {sides[0].integer(fallback, 1, longest_side), sides[1].integer(fallback, 1, longest_side)};
}

Value self_attention(const Scope& s, Value x, const Encoder& c) {
  const Value query = linear(s / c.names.query, x, {c.heads, c.head_dim}, c.qkv_bias);
  const Value key = linear(s / c.names.key, x, {c.heads, c.head_dim}, c.qkv_bias);
  const Value value = linear(s / c.names.value, x, {c.heads, c.head_dim}, c.qkv_bias);
  const Value spans =
      s.builder().input("source_spans", {DType::int64, {x.dim(0), x.dim(1), {"bound", 2}}});
  x = attention(
      s / "attention", query, key, value, spans,
      {.scale = score_scale(c.head_dim), .causal = false, .dropout = c.attention_dropout});
  return linear(s / c.names.output, x, {c.embed}, Bias::yes);
}

Value mlp(const Scope& s, Value x, const Encoder& c) {
  x = linear(s / c.names.up, x, {c.mlp}, Bias::yes);
  x = c.sharpness == 1 ? activate(x, c.activation)
                       : activate(x * c.sharpness, c.activation) * (1 / c.sharpness);
  return linear(s / c.names.down, x, {c.embed}, Bias::yes);
}

}  // namespace

ImageFacts read_image(const Config& config) {
  const Config setting = config["num_channels"];
  const std::int64_t colors = setting.size(3);
  if (colors != 1 && colors != 3) setting.reject("Plait reads only images of 1 or 3 colors");
  const auto [height, width] = read_sides(config["image_size"], 224);
  return {.height = height, .width = width, .colors = colors};
}

ModelFacts classifier_facts(const Config& config, std::string_view name, const Scope& base,
                            const ImageFacts& image) {
  const std::vector<std::string> class_names = read_classes(config);
  return {.architecture = read_architecture(config, text("{}Model", name),
                                            {text("{}ForImageClassification", name)}),
          .base_prefix = base.name() + ".",
          .task = Task::classification,
          .vocab = 1,  // an image stands in its row as the one token 0
          .classes = std::ssize(class_names),
          .class_names = class_names,
          .max_length = std::max<std::int64_t>(image.patches, 1),
          .image = image};
}

Value pixels(const Scope& s, const ImageFacts& image) {
  const Shape shape = {{role::batch, s.options().batch},
                       {role::height, image.height},
                       {"width", image.width},
                       {"color", image.colors}};
  return s.builder().input("pixels", {s.options().dtype, shape});
}

Value one_for_each_image(const Scope& s, const std::string& name) {
  return s.builder().input(name, {DType::int64, {{role::batch, s.options().batch}, {"one", 1}}});
}

Value convolution(const Scope& s, Value x, const Dim& out, const Window& window) {
  const Dim side{"window", window.size};
  const Value weight = (s / "weight").tensor({{out}, {x.dim(3)}, {side}, {side}});
  return convolution(x, weight, window.stride, window.padding);
}

Value batch_norm(const Scope& s, Value x) {
  const Shape channels = {x.dim(3)};
  return batch_norm(x,
                    {.weight = (s / "weight").vector(channels, 1),
                     .bias = (s / "bias").vector(channels, 0),
                     .running_mean = (s / "running_mean").statistic(channels, 0),
                     .running_variance = (s / "running_var").statistic(channels, 1)},
                    batch_norm_eps, s.options().training.sync_batch_norm);
}

Value image_class_loss(const Scope& s, Value x, std::int64_t classes) {
  const Dim out{"classes", classes};
  const Value weight = (s.may_be_new() / "weight").matrix({out}, {x.dim(2)});
  const Value bias = (s.may_be_new() / "bias").vector({out}, 0);
  return head_loss(x, weight, bias, one_for_each_image(s, "labels"));
}

Encoder read_encoder(const Config& config, const Encoder::Names& names,
                     const EncoderDefaults& defaults) {
  const auto [patch, patch_width] = read_sides(config["patch_size"], defaults.patch);
  if (patch != patch_width) config["patch_size"].reject("Plait has only square patches");
  ImageFacts image = read_image(config);
  image.patches =
      ((image.height / patch) * (image.width / patch)) + (defaults.has_class_token ? 1 : 0);

  const Dim embed{"embed", config["hidden_size"].size(768)};
  const Dim heads{role::heads, config["num_attention_heads"].size(12)};
  const Config activation = config["hidden_act"];
  const bool is_quick = activation.word(defaults.activation) == "quick_gelu";
  return {
      .names = names,
      .image = image,
      .embed = embed,
      .heads = heads,
      .head_dim = defaults.reads_head_dim && config["head_dim"].given()
                      ? Dim{"head_dim", config["head_dim"].size(0)}
                      : divide_into_heads(embed, heads),
      .mlp = {role::mlp, config["intermediate_size"].size(3072)},
      .patch = patch,
      .layers = read_layers(config["num_hidden_layers"], 12),
      .activation = is_quick ? Activation::silu : read_activation(activation, defaults.activation),
      .sharpness = is_quick ? 1.702 : 1,
      .eps = config["layer_norm_eps"].positive(defaults.eps),
  };
}

Value embed_patches(const Scope& s, const Encoder& c, Bias bias) {
  const Value x = convolution(s, pixels(s, c.image), c.embed, {.size = c.patch, .stride = c.patch});
  return bias == Bias::yes ? x + (s / "bias").vector({c.embed}, 0) : x;
}

Value add_positions(Value x, Value table) {
  const Type type{DType::int64, {x.dim(0), x.dim(1)}};
  return x + embedding(x.builder().input("source_positions", type), table);
}

Value encoder_block(const Scope& s, Value x, const Encoder& c) {
  const auto dropped = [&](std::string_view layer, Value y) {
    return c.hidden_dropout ? dropout(s / layer, y, *c.hidden_dropout) : y;
  };
  x = x +
      dropped(c.names.output, self_attention(s, layer_norm(s / c.names.first_norm, x, c.eps), c));
  return x + dropped(c.names.down, mlp(s, layer_norm(s / c.names.second_norm, x, c.eps), c));
}

void add_aliases(
    Builder& builder,
    std::initializer_list<std::pair<std::string_view, std::string_view>> replacements) {
  for (Parameter& parameter : builder.graph().parameters) {
    std::vector<std::string> names = parameter.aliases;
    names.push_back(parameter.name);
    for (const std::string& name : names) {
      std::string alias = name;
      for (const auto& [before, after] : replacements) {
        const std::size_t at = alias.find(before);
        if (at != std::string::npos) alias.replace(at, before.size(), after);
      }
      if (alias != name) parameter.aliases.push_back(alias);
    }
  }
}

}  // namespace plait
