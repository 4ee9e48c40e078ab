// LLaVA (Liu et al., 2023): a decoder that reads, in the place of some words, the projected patches
// of CLIP's (Radford et al., 2021) or SigLIP's (Zhai et al., 2023) image encoder.

#include <algorithm>
#include <functional>
#include <map>

#include "base/error.h"
#include "models/architectures.h"
#include "models/image_layers.h"
#include "models/settings.h"

namespace plait {
namespace {

constexpr Encoder::Names names = {.first_norm = "layer_norm1",
                                  .query = "self_attn.q_proj",
                                  .key = "self_attn.k_proj",
                                  .value = "self_attn.v_proj",
                                  .output = "self_attn.out_proj",
                                  .second_norm = "layer_norm2",
                                  .up = "mlp.fc1",
                                  .down = "mlp.fc2"};

struct Tower {
  Encoder encoder;
  bool is_clip = true;
  std::int64_t used_layers = 0;
};

Tower read_tower(const Config& config) {
  const Config vision = config["vision_config"];
  if (!vision.given()) vision.reject("Plait needs it to describe the image encoder");
  const Config kind = vision["model_type"];
  const bool is_clip = kind.word("clip_vision_model") == "clip_vision_model";
  if (!is_clip && kind.word("") != "siglip_vision_model") {
    kind.reject("Plait has only the encoders clip_vision_model and siglip_vision_model");
  }
  if (const Config head = vision["vision_use_head"]; !is_clip && head.flag(true)) {
    head.reject("Plait lacks SigLIP's pooling head, which LLaVA does not read; set it to false");
  }
  require_flag(vision["is_causal"], false, "encoders that hide later patches");

  constexpr EncoderDefaults clip{.patch = 32, .activation = "quick_gelu", .eps = 1e-5};
  constexpr EncoderDefaults siglip{
      .patch = 16, .activation = "gelu_pytorch_tanh", .eps = 1e-6, .has_class_token = false};
  Encoder c = read_encoder(vision, names, is_clip ? clip : siglip);
  c.attention_dropout = vision["attention_dropout"].rate(0);

  const std::int64_t layer = config["vision_feature_layer"].integer(-2, -c.layers - 1, c.layers);
  const std::int64_t used_layers = layer < 0 ? c.layers + 1 + layer : layer;
  if (!is_clip && used_layers == c.layers)
    require_flag(vision["tie_last_hidden_states"], false, "features from after the last norm");
  return {.encoder = c, .is_clip = is_clip, .used_layers = used_layers};
}

std::int64_t read_skipped_patches(const Config& setting) {
  const std::string strategy = setting.word("default");
  if (strategy != "default" && strategy != "full") {
    setting.reject(R"(it must be "default" or "full")");
  }
  return strategy == "default" ? 1 : 0;
}

Value embeddings(const Scope& s, const Tower& tower) {
  const Encoder& c = tower.encoder;
  const Value patches =
      embed_patches(s / "patch_embedding", c, tower.is_clip ? Bias::no : Bias::yes);
  std::optional<Value> first;
  if (tower.is_clip) first = (s / "class_embedding").tensor({{c.embed}});
  const Value table =
      (s / "position_embedding.weight").matrix({{"position", c.image.patches}}, {c.embed});
  return add_positions(as_tokens(patches, first), table);
}

// The layers beyond the one that LLaVA reads never run, but their weights belong to the model.
void declare_unread(const Scope& s, Value x, const Tower& tower) {
  std::vector<Parameter>& parameters = s.builder().graph().parameters;
  const std::size_t read = parameters.size();
  for (std::int64_t layer = tower.used_layers; layer < tower.encoder.layers; ++layer) {
    x = encoder_block(s / "encoder.layers" / layer, x, tower.encoder);
  }
  layer_norm(s / "post_layernorm", x, tower.encoder.eps);
  for (Parameter& parameter : std::span(parameters).subspan(read)) parameter.frozen = true;
}

Value encode(const Scope& s, const Tower& tower) {
  Value x = embeddings(s / "embeddings", tower);
  if (tower.is_clip)
    x = layer_norm(s / "pre_layrnorm", x, tower.encoder.eps);  // transformers' spelling
  for (std::int64_t layer = 0; layer < tower.used_layers; ++layer) {
    s.builder().next_block();
    x = encoder_block(s / "encoder.layers" / layer, x, tower.encoder);
  }
  declare_unread(s, x, tower);
  return x;
}

Value project(const Scope& s, Value x, const Config& config) {
  const std::int64_t width = config["text_config"]["hidden_size"].size(4096);
  const Bias bias = read_bias(config["multimodal_projector_bias"], true);
  x = linear(s / "linear_1", x, {{role::mlp, width}}, bias);
  x = activate(x, read_activation(config["projector_hidden_act"], "gelu"));
  return linear(s / "linear_2", x, {{"embed", width}}, bias);
}

Model decode(const Scope& s, const Config& config) {
  const Config language = config["text_config"];
  if (const Config tied = config["tie_word_embeddings"];
      tied.flag(false) && !read_tied(language, false)) {
    tied.reject(R"("text_config" does not say so; set it there too)");
  }
  require_flag(language["is_causal"], true, "decoders that see later tokens");

  if (const Config kinds = language["layer_types"];
      kinds.given() && language["model_type"].word("") == "mistral") {
    kinds.reject("transformers ignores it within LLaVA; remove it");
  }

  const std::map<std::string, Model (*)(const Scope&, const Config&)> decoders = {
      {"llama", llama}, {"mistral", mistral}, {"qwen2", qwen2}, {"qwen3", qwen3}};
  const auto found = decoders.find(language["model_type"].word("llama"));
  if (found == decoders.end()) {
    language["model_type"].reject("Plait has LLaVA only with llama, mistral, qwen2 and qwen3");
  }
  return found->second(s, language);
}

}  // namespace

Model llava(const Scope& root, const Config& config) {
  const Tower tower = read_tower(config);
  const Scope model = root.with_deviation(read_deviation(config["text_config"]));
  const Scope vision = root.with_deviation(read_deviation(config["vision_config"]));

  Value x = encode(vision / "vision_tower.vision_model", tower);

  // The projector and the word table make one block.
  root.builder().next_block();
  x = take(project(model / "multi_modal_projector", x, config), input(root, "places"));
  Model result = decode((root / "language_model").beside_words(x), config);

  ImageFacts image = tower.encoder.image;
  const Config token = config.first_of({"image_token_id", "image_token_index"});
  image.token = token.integer(32000, 0, Config::largest);
  image.skipped_patches = read_skipped_patches(config["vision_feature_select_strategy"]);
  if (image.token >= result.facts.vocab) {
    token.reject(text("the vocabulary has only {} tokens", result.facts.vocab));
  }
  result.facts.image = image;
  result.facts.architecture =
      read_architecture(config, "LlavaModel", {"LlavaForConditionalGeneration"});

  add_aliases(root.builder(), {{"language_model.lm_head", "lm_head"},
                               {"language_model.model.", "language_model."},
                               {"vision_tower.vision_model.", "vision_tower."}});

  // In memory, all but the head lies within a base model.
  add_aliases(root.builder(), {{"language_model.embed", "model.language_model.embed"},
                               {"language_model.layers", "model.language_model.layers"},
                               {"language_model.norm", "model.language_model.norm"},
                               {"multi_modal_projector", "model.multi_modal_projector"},
                               {"vision_tower", "model.vision_tower"}});
  return result;
}

}  // namespace plait
