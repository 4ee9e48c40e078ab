#include "io/export.h"

#include <fnmatch.h>

#include "io/inherit.h"
#include "io/json.h"
#include "models/imported.h"

namespace plait {
namespace {

std::string torch_name(DType dtype) {
  switch (dtype) {
    case DType::bf16: return "bfloat16";
    case DType::fp16: return "float16";
    default: return "float32";
  }
}

// An adapter's folder lacks config.json, to which older models leave their tokenizer's class, and
// by which transformers overrules the class of some others.
void name_tokenizer_class(const Path& source, const Path& adapter) {
  const Json classes = {{"bert", "BertTokenizer"},    {"gpt2", "GPT2Tokenizer"},
                        {"gpt_neo", "GPT2Tokenizer"}, {"qwen2", "Qwen2Tokenizer"},
                        {"qwen3", "Qwen2Tokenizer"},  {"roberta", "RobertaTokenizer"},
                        {"t5", "T5Tokenizer"}};
  const auto whole = [](Json all) { return all; };
  const Path file = adapter / "tokenizer_config.json";
  const Json config = read_json(source / "config.json", whole);
  Json settings = std::filesystem::exists(file) ? read_json(file, whole) : Json::object();

  const std::string family = config.value("model_type", "");
  Json& stated = settings["tokenizer_class"];
  Json name = stated.is_string() ? stated : config.value("tokenizer_class", Json());
  if (name.is_null() || family == "qwen2") name = classes.value(family, Json());
  if (family == "mistral" && std::filesystem::exists(adapter / "tokenizer.json"))
    name = "PreTrainedTokenizerFast";
  if (name == stated) return;
  stated = name;
  write_text(file, json_file_text(settings));
}

}  // namespace

std::string exported_config(std::string_view config_json, const std::string& architecture,
                            DType dtype) {
  Json config = Json::parse(config_json);
  config["architectures"] = Json::array({architecture});
  config.erase(import_key);
  config.erase("transformers_weights");  // which names the source's file
  config["dtype"] = torch_name(dtype);
  // Older versions of transformers know only this name.
  if (config.contains("torch_dtype")) config["torch_dtype"] = config["dtype"];

  const bool is_older = config.value("transformers_version", Json()).dump().starts_with("\"4.");
  return is_older ? with_bare_words(json_file_text(config)) : json_file_text(config);
}

ExportWriter::ExportWriter(ExportOptions options, std::span<const Parameter> parameters)
    : options_(std::move(options)),
      staging_(hidden_beside(options_.destination, "partial")),
      weights_(staging_, options_.adapter_files.empty() ? "model" : "adapter_model", parameters,
               options_.dtype, options_.shard_limit) {}

void ExportWriter::begin() const {
  remove_tree(staging_);
  make_folder(staging_);
  inherit_access(options_.destination, staging_);
  if (options_.adapter_files.empty()) {
    const std::string config = read_python_json(options_.source / "config.json");
    write_text(staging_ / "config.json",
               exported_config(config, options_.architecture, options_.dtype));
  }
  for (const auto& [name, contents] : options_.adapter_files) write_text(staging_ / name, contents);

  std::vector<Path> copied = tokenizer_files(options_.source);
  for (const Path name : companion_files) {
    if (std::filesystem::exists(options_.source / name)) copied.push_back(name);
  }
  // By contents, because the Hub's cache holds links and read-only files.
  for (const Path& name : copied) {
    make_folder((staging_ / name).parent_path());
    write_text(staging_ / name, read_text(options_.source / name));
  }
  if (!options_.adapter_files.empty() && !tokenizer_files(staging_).empty()) {
    name_tokenizer_class(options_.source, staging_);
  }

  weights_.create();
}

void ExportWriter::write(const Parameter& parameter, std::int64_t begin,
                         std::span<const float> values) {
  weights_.write(parameter.name, begin, values);
}

void ExportWriter::finish() { weights_.finish(); }

void ExportWriter::commit() const {
  inherit_files(options_.destination, staging_, [](const Path& file) {
    return is_in_tensor_set(file, "model") || is_in_tensor_set(file, "adapter_model");
  });
  replace_folder(staging_, options_.destination);
}

std::vector<Path> tokenizer_files(const Path& folder) {
  std::vector<Path> names;
  for (const Path pattern : tokenizer_patterns) {
    for (const Path& file : list_folder(folder / pattern.parent_path())) {
      const Path name = pattern.parent_path() / file.filename();
      if (::fnmatch(pattern.c_str(), name.c_str(), 0) == 0) names.push_back(name);
    }
  }
  return names;
}

}  // namespace plait
