// Small config.json files of every model family.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace plait {

struct Sizes {
  int layers = 2;
  int heads = 3;
  int kv_heads = 3;  // only the Llama family may have fewer
  int head_dim = 4;
  int mlp = 11;
  int vocab = 37;
  bool tied = true;
};

constexpr std::array<std::string_view, 8> families = {"gpt2",    "llama", "qwen3", "mistral",
                                                      "gpt_neo", "t5",    "bert",  "roberta"};

// BERT is a masked LM here, and RoBERTa a classifier. An untied T5 is Flan's kind.
inline std::string config_of(std::string_view family, const Sizes& s = {}) {
  const int embed = s.heads * s.head_dim;
  std::string keys = text(R"("hidden_size": {}, "intermediate_size": {}, )", embed, s.mlp);
  const std::string depth =
      text(R"("num_hidden_layers": {}, "num_attention_heads": {})", s.layers, s.heads);

  if (family == "gpt2") {
    keys = text(R"("n_embd": {}, "n_inner": {}, "n_layer": {}, "n_head": {}, "n_positions": 64)",
                embed, s.mlp, s.layers, s.heads);
  } else if (family == "gpt_neo") {
    keys += text(R"("num_layers": {}, "num_heads": {}, "window_size": 5,
                    "max_position_embeddings": 64,
                    "attention_types": [[["global"], 1], [["local"], {}]])",
                 s.layers, s.heads, s.layers - 1);
  } else if (family == "t5") {
    keys = text(R"("d_model": 10, "d_kv": {}, "d_ff": {}, "num_heads": {}, "num_layers": {},
                   "num_decoder_layers": {}, "relative_attention_num_buckets": 8,
                   "relative_attention_max_distance": 12, "decoder_start_token_id": 0,
                   "feed_forward_proj": "{}")",
                s.head_dim, s.mlp, s.heads, s.layers / 2, s.layers - (s.layers / 2),
                s.tied ? "relu" : "gated-gelu");
  } else if (family == "bert" || family == "roberta") {
    keys += depth + text(R"(, "max_position_embeddings": 66, "architectures": ["{}"])",
                         family == "bert" ? "BertForMaskedLM" : "RobertaForSequenceClassification");
  } else {
    keys += depth + text(R"(, "num_key_value_heads": {}, "head_dim": {})", s.kv_heads, s.head_dim);
    if (family == "mistral") keys += R"(, "sliding_window": 5)";
  }
  return text(R"({{"model_type": "{}", "vocab_size": {}, "tie_word_embeddings": {}, {}}})", family,
              s.vocab, s.tied, keys);
}

}  // namespace plait
