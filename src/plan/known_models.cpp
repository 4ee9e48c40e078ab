#include "plan/known_models.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"

namespace plait {
namespace {

struct ModelRow {
  std::string_view name;
  std::string_view type;
  int layers, embed, heads, kv_heads, mlp, vocab, positions;
  bool tied;
};

// GPT-3 is GPT-2 with dense attention in every layer, at the sizes of Brown et al. (2020). Their
// 13B is 5,140 wide, which its 40 heads do not divide.
constexpr auto model_rows = std::to_array<ModelRow>({
    {"distilgpt2", "gpt2", 6, 768, 12, 12, 3072, 50257, 1024, true},
    {"gpt2", "gpt2", 12, 768, 12, 12, 3072, 50257, 1024, true},
    {"gpt2-medium", "gpt2", 24, 1024, 16, 16, 4096, 50257, 1024, true},
    {"gpt2-large", "gpt2", 36, 1280, 20, 20, 5120, 50257, 1024, true},
    {"gpt2-xl", "gpt2", 48, 1600, 25, 25, 6400, 50257, 1024, true},
    {"gpt3-2.7b", "gpt2", 32, 2560, 32, 32, 10240, 50257, 2048, true},
    {"gpt3-6.7b", "gpt2", 32, 4096, 32, 32, 16384, 50257, 2048, true},
    {"gpt3-13b", "gpt2", 40, 5120, 40, 40, 20480, 50257, 2048, true},
    {"gpt3-175b", "gpt2", 96, 12288, 96, 96, 49152, 50257, 2048, true},
    {"llama-2-7b", "llama", 32, 4096, 32, 32, 11008, 32000, 4096, false},
    {"llama-2-13b", "llama", 40, 5120, 40, 40, 13824, 32000, 4096, false},
    {"llama-2-70b", "llama", 80, 8192, 64, 8, 28672, 32000, 4096, false},
    {"llama-3.2-1b", "llama", 16, 2048, 32, 8, 8192, 128256, 131072, true},
    {"llama-3.2-3b", "llama", 28, 3072, 24, 8, 8192, 128256, 131072, true},
    {"llama-3.1-8b", "llama", 32, 4096, 32, 8, 14336, 128256, 131072, false},
    {"llama-3.1-70b", "llama", 80, 8192, 64, 8, 28672, 128256, 131072, false},
    {"llama-3.1-405b", "llama", 126, 16384, 128, 8, 53248, 128256, 131072, false},
    {"mistral-7b", "mistral", 32, 4096, 32, 8, 14336, 32000, 32768, false},
    {"qwen2.5-0.5b", "qwen2", 24, 896, 14, 2, 4864, 151936, 32768, true},
    {"qwen2.5-1.5b", "qwen2", 28, 1536, 12, 2, 8960, 151936, 131072, true},
    {"qwen2.5-3b", "qwen2", 36, 2048, 16, 2, 11008, 151936, 32768, true},
    {"qwen2.5-7b", "qwen2", 28, 3584, 28, 4, 18944, 152064, 131072, false},
    {"qwen2.5-14b", "qwen2", 48, 5120, 40, 8, 13824, 152064, 131072, false},
    {"qwen2.5-32b", "qwen2", 64, 5120, 40, 8, 27648, 152064, 131072, false},
    {"qwen2.5-72b", "qwen2", 80, 8192, 64, 8, 29568, 152064, 131072, false},
});

std::string config_of(const ModelRow& row) {
  return text(R"({{"model_type": "{}", "num_hidden_layers": {}, "hidden_size": {}, )"
              R"("num_attention_heads": {}, "num_key_value_heads": {}, "{}": {}, )"
              R"("vocab_size": {}, "max_position_embeddings": {}, "tie_word_embeddings": {}}})",
              row.type, row.layers, row.embed, row.heads, row.kv_heads,
              row.type == "gpt2" ? "n_inner" : "intermediate_size", row.mlp, row.vocab,
              row.positions, row.tied);
}

}  // namespace

std::vector<std::string> known_model_names() {
  std::vector<std::string> names;
  names.reserve(model_rows.size());
  for (const ModelRow& row : model_rows) names.emplace_back(row.name);
  return names;
}

std::optional<std::string> known_model_config(std::string_view name) {
  const std::string key = in_lower_case(name.substr(name.rfind('/') + 1));

  const auto* const row = std::ranges::find(model_rows, key, &ModelRow::name);
  if (row == model_rows.end()) return std::nullopt;
  return config_of(*row);
}

}  // namespace plait
