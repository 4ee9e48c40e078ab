#include "models/model.h"

#include <gtest/gtest.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/op.h"
#include "support/messages.h"

namespace plait {
namespace {

std::string config(std::string_view model_type, std::string_view settings = "") {
  return text(R"({{"model_type": "{}"{}{}}})", model_type, settings.empty() ? "" : ", ", settings);
}

std::string refusal(const std::string& json) {
  return message_of<InputError>([&] { model_facts(json); });
}

std::int64_t parameter_count(const std::string& json) {
  std::int64_t count = 0;
  for (const Parameter& parameter : build_model(json, {}).parameters) count += parameter.count();
  return count;
}

// The counts are those of transformers' models with their default configs.
TEST(Model, DefaultsGiveTransformersSizes) {
  EXPECT_EQ(parameter_count(config("gpt2")), 124'439'808);
  EXPECT_EQ(parameter_count(config("gpt_neo")), 1'315'575'808);
  EXPECT_EQ(parameter_count(config("llama")), 6'738'415'616);
  EXPECT_EQ(parameter_count(config("mistral")), 7'241'732'096);
  EXPECT_EQ(parameter_count(config("qwen2")), 12'049'846'272);
  EXPECT_EQ(parameter_count(config("qwen3")), 12'049'461'248);
  EXPECT_EQ(parameter_count(config("t5")), 60'506'624);
  EXPECT_EQ(parameter_count(config("bert")), 109'514'298);
  EXPECT_EQ(parameter_count(config("roberta")), 124'696'665);
}

TEST(Model, RobertaPositionsBeginAfterThePadding) {
  const ModelFacts facts = model_facts(config("roberta", R"("max_position_embeddings": 514)"));
  EXPECT_EQ(facts.task, Task::masked_lm);
  EXPECT_EQ(facts.pad_token, 1);
  EXPECT_EQ(facts.first_position, 2);
  EXPECT_EQ(facts.max_length, 512);
}

TEST(Model, ArchitecturesChoosesTheHead) {
  const ModelFacts facts = model_facts(
      config("bert", R"("architectures": ["BertForSequenceClassification"], "num_labels": 7)"));
  EXPECT_EQ(facts.task, Task::classification);
  EXPECT_EQ(facts.classes, 7);

  EXPECT_EQ(model_facts(config("qwen3", R"("architectures": ["Qwen3Model"])")).architecture,
            "Qwen3ForCausalLM");
  EXPECT_EQ(model_facts(config("t5", R"("architectures": ["T5WithLMHeadModel"])")).architecture,
            "T5ForConditionalGeneration");
  EXPECT_EQ(model_facts(config("bert", R"("architectures": ["BertForPreTraining"])")).architecture,
            "BertForMaskedLM");
}

TEST(Model, HasABlockForTheEmbeddingsEachLayerAndTheHead) {
  for (const auto& [model_type, layers] : std::map<std::string, int>{
           {"gpt2", 12}, {"gpt_neo", 24}, {"llama", 32}, {"t5", 12}, {"bert", 12}}) {
    const Graph graph = build_model(config(model_type), {});
    std::set<int> attending;
    for (const Node& node : graph.nodes) {
      if (node.op->name == "attention") attending.insert(node.block);
    }
    EXPECT_EQ(attending.size(), layers) << model_type;
    EXPECT_EQ(*attending.begin(), 1) << model_type;
    EXPECT_EQ(*attending.rbegin(), layers) << model_type;
    EXPECT_EQ(graph.nodes.back().block, layers + 1) << model_type;
  }
}

TEST(Model, EachDropoutHasTheUsersRateAndItsOwnMask) {
  const std::string classifier = R"("architectures": ["RobertaForSequenceClassification"])";
  for (const std::string& json : {config("gpt2"), config("gpt_neo"), config("llama"), config("t5"),
                                  config("bert"), config("roberta", classifier)}) {
    std::set<std::int64_t> salts;
    for (const Node& node : build_model(json, {.dropout = 0.25}).nodes) {
      if (node.op->name != "dropout" && node.op->name != "attention") continue;
      EXPECT_EQ(node.attributes.number("rate"), 0.25) << json;
      EXPECT_TRUE(salts.insert(node.attributes.integer("salt")).second) << json;
    }
    EXPECT_GE(salts.size(), 32) << json;
  }
}

constexpr std::string_view llava = R"("vision_config": {}, "text_config": {"vocab_size": 32064})";

TEST(Model, LlavaHasDropoutOnlyInItsAttention) {
  for (const Node& node : build_model(config("llava", llava), {.dropout = 0.25}).nodes) {
    EXPECT_NE(node.op->name, "dropout");
  }
}

TEST(Model, LlavasHeadIsPartOfItsDecoderOnlyAsItIsSaved) {
  const auto trained_without = [](const std::string& part) {
    ModelOptions options;
    options.training.frozen = {"model.vision_tower", "model.multi_modal_projector", part};
    std::vector<std::string> names;
    for (const Parameter& parameter : build_model(config("llava", llava), options).parameters) {
      if (!parameter.frozen) names.push_back(parameter.name);
    }
    return names;
  };
  EXPECT_EQ(trained_without("model.language_model"),
            std::vector<std::string>{"language_model.lm_head.weight"});
  EXPECT_TRUE(mentions(message_of<InputError>([&] { trained_without("language_model"); }),
                       "leaves nothing to train"));
}

TEST(Model, RefusesWhatIsNotAConfig) {
  EXPECT_TRUE(refusal(R"({"model_type": "gp)").starts_with("config.json is not valid JSON"));
  EXPECT_TRUE(refusal(R"({"n_embd": 1e999})").starts_with("config.json is not valid JSON"));
  EXPECT_TRUE(refusal("[]").starts_with("config.json holds a list"));
  EXPECT_TRUE(refusal("{}").starts_with(R"("model_type" in config.json is missing)"));
  EXPECT_EQ(refusal(config("mamba")),
            R"("model_type" in config.json is "mamba", but Plait knows only these architectures: )"
            "bert gpt2 gpt_neo llama llava mistral qwen2 qwen3 resnet roberta t5 vit");
}

TEST(Model, RefusesByNameWhatItCannotHonour) {
  struct Case {
    std::string_view model_type, settings, message;
  };
  const std::vector<Case> cases{
      // Wrong types and impossible sizes.
      {"gpt2", R"("n_embd": "768")", R"("n_embd" in config.json is "768", but it must be a whole)"},
      {"gpt2", R"("n_head": 0)", "n_head"},
      {"gpt2", R"("n_head": 7)", "7 attention heads"},
      {"gpt2", R"("n_layer": 1.5)", "n_layer"},
      {"gpt2", R"("n_layer": 1000000)", "from 1 to 4096"},
      {"gpt2", R"("vocab_size": 18446744073709551615)", "vocab_size"},
      {"gpt2", R"("n_embd": 2147483647, "n_head": 1)", "too many"},
      {"gpt2", R"("attn_pdrop": 1)", "attn_pdrop"},
      {"gpt2", R"("layer_norm_epsilon": -1)", "layer_norm_epsilon"},
      {"gpt2", R"("tie_word_embeddings": "no")", "true or false"},
      {"gpt2", R"("architectures": "GPT2LMHeadModel")", "must be a list"},
      {"gpt_neo", R"("num_layers": 3)", "describes 24 layers and the model has 3"},
      {"gpt_neo", R"("attention_types": [[["global"]]])", "attention_types[0]"},
      {"gpt_neo", R"("attention_types": [[["local", "local"], 4096]])", "over 4096 layers"},
      {"llama", R"("num_key_value_heads": 5)", "5 KV heads do not divide the 32"},
      {"llama", R"("head_dim": 7)", "even"},
      {"llama", R"("pad_token_id": 32000)", "pad_token_id"},
      {"llama", R"("rope_scaling": 2)", "must be an object"},
      {"llama", R"("rope_scaling": {"type": "linear"})", R"(rope_scaling.factor" in config)"},
      {"llama", R"("rope_theta": 1)", "above 1"},
      {"qwen2", R"("layer_types": ["full_attention"])", "describes 1 layers"},
      {"qwen2", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "no sliding"},
      {"t5", R"("relative_attention_max_distance": 16)", "more than half"},
      {"t5", R"("decoder_start_token_id": 32128)", "decoder_start_token_id"},
      {"roberta", R"("pad_token_id": null)", "positions begin after it"},
      {"roberta", R"("max_position_embeddings": 2)", "must leave room"},

      // Mathematics that Plait lacks.
      {"gpt2", R"("activation_function": "mish")", "only these activations: gelu"},
      {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
      {"gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
      {"gpt2", R"("architectures": ["GPT2DoubleHeadsModel"])", R"(name "GPT2LMHeadModel")"},
      {"llama", R"("quantization_config": {"bits": 4})", "quantized"},
      {"llama", R"("auto_map": {"AutoModel": "own.Model"})", "own code"},
      {"llama", R"("is_causal": false)", "is_causal"},
      {"llama", R"("rope_scaling": {"type": "su", "factor": 2})", "linear llama3 yarn"},
      {"llama", R"("rope_parameters": {"rope_type": "longrope"})", "longrope"},
      {"llama", R"("rope_parameters": {"full_attention": {}})", "one set of RoPE parameters"},
      {"llama", R"("partial_rotary_factor": 0.5)", "whole heads"},
      {"llama", R"("rope_interleaved": true)", "rope_interleaved"},
      {"qwen3", R"("num_hidden_layers": 1, "layer_types": ["linear_attention"])", "layer_types[0]"},
      {"t5", R"("feed_forward_proj": "double-relu")", "feed_forward_proj"},
      {"t5", R"("architectures": ["T5EncoderModel"])", "lacks that head"},
      {"bert", R"("is_decoder": true)", "is_decoder"},
      {"bert", R"("is_causal": true)", "is_causal"},
      {"t5", R"("is_causal": true)", "encoders that hide"},
      {"t5", R"("is_causal": false)", "decoders that see"},
      {"llava", R"("vision_config": {}, "text_config": {"vocab_size": 32064}, "is_causal": true)",
       "encoders that hide"},
      {"llava", R"("vision_config": {"is_causal": true})", "vision_config.is_causal"},
      {"llava",
       R"("vision_feature_layer": -1, "vision_config": {"model_type": "siglip_vision_model",
          "vision_use_head": false, "tie_last_hidden_states": true})",
       "after the last norm"},
      {"llama", R"("per_layer_config": {"1": {"rms_norm_eps": 0.5}})", "per_layer_config"},
      {"llava", R"("text_config": {"per_layer_config": {"1": {}}})", "per_layer_config"},
      {"llava",
       R"("vision_config": {}, "text_config": {"model_type": "mistral", "layer_types": []})",
       "ignores it within LLaVA"},
      {"bert", R"("position_embedding_type": "relative_key")", "relative_key"},
      {"bert", R"("architectures": ["BertForTokenClassification"])", "lacks that head"},
      {"bert", R"("architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"})",
       "regression"},
      {"bert",
       R"("architectures": ["BertForSequenceClassification"], "problem_type": "regression")",
       "problem_type"},
  };
  for (const auto& [model_type, settings, message] : cases) {
    const std::string said = refusal(config(model_type, settings));
    EXPECT_NE(said.find(message), std::string::npos) << settings << ": " << said;
  }
}

}  // namespace
}  // namespace plait
