// Writes a folder that transformers' `from_pretrained` opens.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/parameter.h"
#include "io/tensor_set.h"

namespace plait {

struct ExportOptions {
  Path source;               // the folder with config.json and, if there is one, the tokenizer
  Path destination;          // such as run/model
  std::string architecture;  // the transformers class
  DType dtype = DType::fp32;
  Bytes shard_limit = default_shard_limit;

  // For an adapter: the files that take the place of config.json, by name.
  std::map<std::string, std::string> adapter_files;
};

// Every rank constructs one, which touches no file. Then, with a barrier after each line:
//
//   one rank    begin()
//   every rank  write(...) for the elements that it owns, then finish()
//   one rank    commit()
//
// An older export stays whole until the commit replaces it.
class ExportWriter {
 public:
  ExportWriter(ExportOptions options, std::span<const Parameter> parameters);

  [[nodiscard]] Bytes size() const { return weights_.size(); }

  void begin() const;
  void write(const Parameter& parameter, std::int64_t begin, std::span<const float> values);
  void copy(const Parameter& parameter, const WeightReader& read) {
    weights_.copy(parameter, read);
  }
  void finish();
  void commit() const;

 private:
  ExportOptions options_;
  Path staging_;
  TensorSetWriter weights_;
};

// The config.json for weights that are stored in `dtype`, from a valid one.
std::string exported_config(std::string_view config_json, const std::string& architecture,
                            DType dtype);

// The files that make up a tokenizer, as globs within a model's folder.
inline constexpr std::array tokenizer_patterns = {
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.*", "additional_chat_templates/*.jinja",
    // The vocabularies and tables that transformers' classes name.
    "*vocab*.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model", "spm*.model",
    "sentencepiece*.model", "*.spm", "*.tokenizer", "bpe.codes", "dict.txt", "byte_maps.json",
    "emoji.json", "normalizer.json", "word_shape.json", "word_pronunciation.json"};

// Those of them that `folder` has, relative to it.
std::vector<Path> tokenizer_files(const Path& folder);

// Either may say how a model's images are prepared.
constexpr std::array image_processor_files = {"preprocessor_config.json", "processor_config.json"};

// What else goes wherever the model goes.
inline constexpr std::array companion_files = {"generation_config.json", image_processor_files[0],
                                               image_processor_files[1]};

}  // namespace plait
