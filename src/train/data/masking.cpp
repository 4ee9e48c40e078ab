#include "train/data/masking.h"

#include <algorithm>
#include <map>

#include "base/random.h"
#include "io/json.h"
#include "io/pretrained.h"
#include "train/data/lines.h"

namespace plait {
namespace {

using SpecialTokens = std::map<std::string, Token>;

// Does nothing if the file is missing.
void visit_json(const Path& path, const auto& visit) {
  if (std::filesystem::exists(path)) read_json(path, visit);
}

// For BERT's tokenizers that predate tokenizer.json.
void add_word_piece_tokens(const Path& vocabulary, SpecialTokens& special) {
  const File file(vocabulary, File::Mode::read);
  LineReader lines(file.descriptor(), vocabulary.string());
  while (const auto line = lines.next()) {
    for (const char* name : {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}) {
      if (line->substr(0, line->find('\r')) == name) special.emplace(name, lines.number() - 1);
    }
  }
}

SpecialTokens read_special_tokens(const Path& folder) {
  SpecialTokens special;
  visit_json(folder / "tokenizer.json", [&](const Json& tokenizer) {
    for (const Json& token : tokenizer.at("added_tokens")) {
      if (token.at("special")) special[token.at("content")] = token.at("id");
    }
  });
  if (special.empty() && std::filesystem::exists(folder / "vocab.txt")) {
    add_word_piece_tokens(folder / "vocab.txt", special);
  }
  return special;
}

}  // namespace

bool Masking::is_special(std::int64_t token) const {
  return std::ranges::binary_search(special_tokens, token);
}

Masking read_masking(const Path& model_folder, const ModelFacts& facts) {
  const SpecialTokens special = read_special_tokens(model_folder);
  Masking masking{.vocab = facts.vocab, .mask_token = -1};
  for (const auto& [name, id] : special) masking.special_tokens.push_back(id);

  // From the weakest evidence to the strongest.
  const auto take_mask = [&](const std::string& name) {
    if (special.contains(name)) masking.mask_token = special.at(name);
  };
  take_mask("<mask>");
  take_mask("[MASK]");
  take_mask(tokenizer_setting(model_folder, "mask_token"));
  visit_json(model_folder / "config.json", [&](const Json& config) {
    const Json id = config.value("mask_token_id", Json());
    if (!id.is_null()) masking.mask_token = id;
  });

  if (masking.mask_token < 0 || masking.mask_token >= facts.vocab) {
    refuse(
        "{} has no mask token within its vocabulary; add its tokenizer.json, set \"mask_token_id\" "
        "in its config.json, or give every row \"labels\"",
        model_folder.string());
  }
  masking.special_tokens.push_back(masking.mask_token);
  masking.special_tokens.push_back(static_cast<Token>(facts.pad_token));
  std::ranges::sort(masking.special_tokens);
  return masking;
}

void draw_masks(const Masking& masking, std::uint64_t key, std::span<std::int64_t> tokens,
                std::span<std::int64_t> labels) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::uint64_t word = random_word(key, i);
    const std::uint64_t per_mille = word % 1000;
    if (per_mille >= 150 || masking.is_special(tokens[i])) continue;

    labels[i] = tokens[i];
    if (per_mille < 120) {
      tokens[i] = masking.mask_token;
    } else if (per_mille < 135) {
      tokens[i] = static_cast<std::int64_t>(mix(word) % masking.vocab);
    }
  }
}

}  // namespace plait
