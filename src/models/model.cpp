#include "models/model.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "models/architectures.h"
#include "models/freeze.h"
#include "models/imported.h"
#include "models/settings.h"

namespace plait {
namespace {

struct Architecture {
  std::string_view model_type;
  Model (*write)(const Scope& root, const Config& config);
  std::string_view classifier;
  bool reads_images = false;
};

constexpr auto architectures = std::to_array<Architecture>({
    {"bert", bert, "BertForSequenceClassification"},
    {"gpt2", gpt2},
    {"gpt_neo", gpt_neo},
    {"llama", llama},
    {"llava", llava, "", true},
    {"mistral", mistral},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
    {"resnet", resnet, "ResNetForImageClassification", true},
    {"roberta", roberta, "RobertaForSequenceClassification"},
    {"t5", t5},
    {"vit", vit, "ViTForImageClassification", true},
});

std::optional<Architecture> built_in(const Config& model_type) {
  const auto* const found =
      std::ranges::find(architectures, model_type.word(""), &Architecture::model_type);
  return found == architectures.end() ? std::nullopt : std::optional(*found);
}

Architecture find_architecture(const Config& model_type) {
  if (const std::optional<Architecture> found = built_in(model_type)) return *found;
  if (!model_type.given()) {
    model_type.reject(
        "transformers names the architecture there; train other models, such as timm's, with "
        "plait.parallelize");
  }
  std::string known;
  for (const Architecture& architecture : architectures)
    known += text(" {}", architecture.model_type);
  model_type.reject(text("Plait knows only these architectures:{}", known));
}

// What transformers lets the config of any architecture ask for.
void refuse_variants(const Config& config) {
  if (const Config quantization = config["quantization_config"]; quantization.given()) {
    quantization.reject("Plait cannot train quantized weights; use the unquantized model");
  }
  if (const Config code = config["auto_map"]; !code.keys().empty()) {
    code.reject(
        "Plait does not run a model's own code; remove the key if transformers' built-in class "
        "computes the same");
  }
  if (const Config pruned = config["pruned_heads"]; !pruned.keys().empty()) {
    pruned.reject("Plait lacks pruned heads; use the unpruned model");
  }
  require_flag(config["add_cross_attention"], false, "added cross-attention layers");
  for (const Config& part : {config, config["text_config"], config["vision_config"]}) {
    if (const Config own = part["per_layer_config"]; !own.keys().empty()) {
      own.reject("this architecture has one set of settings for all layers; remove the key");
    }
  }
}

// transformers hands this setting to every layer of attention.
void refuse_other_causality(const Config& causal, const ModelFacts& facts) {
  const bool has_decoder = facts.task == Task::causal_lm || facts.task == Task::seq2seq;
  if (has_decoder) require_flag(causal, true, "decoders that see later tokens");
  if (facts.task != Task::causal_lm || facts.image)
    require_flag(causal, false, "encoders that hide later tokens");
}

Model write_model(Builder& builder, std::string_view config_json, const ModelOptions& options) {
  const Config config = Config::parse(config_json);
  const Architecture architecture = find_architecture(config["model_type"]);
  refuse_variants(config);

  Model model = architecture.write(Scope(builder, options), config);
  refuse_other_causality(config["is_causal"], model.facts);
  return model;
}

}  // namespace

// Writing the graph takes milliseconds, and finds every fault that `build_model` would.
ModelFacts model_facts(std::string_view config_json) {
  if (is_imported(config_json)) return imported_facts(config_json);
  Builder builder;
  return write_model(builder, config_json, {}).facts;
}

bool is_built_in(std::string_view config_json) {
  const Config config = Config::parse(config_json);
  return config["model_type"].word("").empty() || built_in(config["model_type"]);
}

std::optional<std::string> classifier_for(std::string_view config_json) {
  if (!is_built_in(config_json)) return imported_classifier(config_json);
  const std::string name(find_architecture(Config::parse(config_json)["model_type"]).classifier);
  return name.empty() ? std::nullopt : std::optional(name);
}

bool reads_images(std::string_view config_json) {
  if (!is_built_in(config_json)) return imported_reads_images(config_json);
  const std::optional<Architecture> found = built_in(Config::parse(config_json)["model_type"]);
  return found && found->reads_images;
}

Graph build_model(std::string_view config_json, const ModelOptions& options) {
  if (is_imported(config_json)) return imported_model(config_json, options);
  Builder builder;
  const Model model = write_model(builder, config_json, options);
  Graph graph = builder.finish({{"loss", model.loss}});
  freeze(graph, options.training.frozen, model.facts.base_prefix);
  if (!options.lora) return graph;

  if (model.facts.image) refuse("Plait lacks LoRA for models of images; use --freeze instead");
  if (!options.training.frozen.empty()) refuse("LoRA freezes the whole model; leave --freeze out");

  Lora lora = *options.lora;
  lora.dropout = options.dropout.value_or(lora.dropout);
  return add_lora(std::move(graph), lora, model.facts.task == Task::classification);
}

}  // namespace plait
