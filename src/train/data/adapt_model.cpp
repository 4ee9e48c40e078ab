#include "train/data/adapt_model.h"

#include <iostream>
#include <map>
#include <set>
#include <tuple>

#include "base/strings.h"
#include "io/export.h"
#include "io/json.h"
#include "io/pretrained.h"
#include "models/config.h"
#include "models/image_layers.h"
#include "models/imported.h"
#include "models/model.h"
#include "train/data/cache.h"
#include "train/data/images.h"
#include "train/data/model_source.h"
#include "train/data/python.h"

namespace plait {
namespace {

bool is_old_weights(const Path& name) { return name.string().starts_with("pytorch_model"); }

// Relative to the folder, which may hold much else, such as data and runs.
std::vector<Path> model_files(const Path& folder) {
  std::vector<Path> names = tokenizer_files(folder);
  for (const Path& file : list_folder(folder)) {
    const std::string name = file.filename();
    if (name == "config.json" || std::ranges::count(companion_files, name) > 0 ||
        name == stored_changes_name || name.find(".safetensors") != std::string::npos ||
        is_old_weights(name)) {
      names.emplace_back(name);
    }
  }
  return names;
}

// By sizes and times, because reading the weights on every start would take too long.
std::string files_key(const Path& folder) {
  std::string key = std::filesystem::absolute(folder);
  for (const Path& name : model_files(folder)) {
    std::error_code ignored;
    key +=
        text("\n{} {} {}", name.string(), std::filesystem::file_size(folder / name, ignored),
             std::filesystem::last_write_time(folder / name, ignored).time_since_epoch().count());
  }
  return key;
}

std::string call_on_model(const char* command, const Path& folder, const Path& out,
                          std::vector<std::string> arguments = {}) {
  arguments.insert(arguments.begin(),
                   {command, "--model=" + folder.string(), "--out=" + out.string()});
  return std::string(PythonCall(arguments).next_line());
}

void write_config(const Path& folder, const Path& derived, const Json& changes) {
  read_json(folder / "config.json", [&](Json config) {
    for (const auto& [key, value] : changes.items()) {
      config.erase(key);
      if (!value.is_null()) config[key] = value;
    }
    write_text(derived / "config.json", json_file_text(config));
  });
}

// Most adapters hold a copy of their model's, which takes far longer to parse than to compare.
bool have_same_tokenizer(const Path& folder, const Path& adapter) {
  const Path one = folder / "tokenizer.json";
  const Path other = adapter / "tokenizer.json";
  return std::filesystem::exists(one) && std::filesystem::exists(other) &&
         read_text(one) == read_text(other);
}

// The ids of the tokens that its tokenizer matches before it splits a text.
std::map<std::string, std::int64_t> added_tokens(const Path& folder) {
  std::map<std::string, std::int64_t> ids;
  if (const Path file = folder / "tokenizer.json"; std::filesystem::exists(file)) {
    read_json(file, [&](const Json& tokenizer) {
      for (const Json& token : tokenizer.at("added_tokens"))
        ids[token.at("content")] = token.at("id");
    });
  } else if (const Path older = folder / "added_tokens.json"; std::filesystem::exists(older)) {
    read_json(older, [&](const Json& all) { all.get_to(ids); });
  }
  return ids;
}

// As `python -m plait give-template` takes it.
std::string find_template(const std::string& source) {
  std::error_code ignored;
  if (source == "chatml" || std::filesystem::exists(source, ignored)) return source;
  if (!could_be_hub_name(source) || source.find('/') == std::string::npos ||
      source.ends_with(".jinja")) {
    refuse(
        "--chat-template {}: there is no such file; give a Jinja file, a chat model's folder or "
        "OWNER/NAME on the Hub, chatml, own or none",
        source);
  }
  return resolve_model({.model = source, .weights = false});
}

}  // namespace

Path derive_model(const Path& folder, std::string_view change,
                  const std::function<void(const Path&)>& write) {
  const CacheShelf shelf("models", text("{}\n{}", change, files_key(folder)));
  return shelf.find_or_make("model", [&](const Path& derived) {
    make_folder(derived);
    write(derived);

    // A new tokenizer replaces the old one whole.
    const std::vector<Path> replaced =
        tokenizer_files(derived).empty() ? std::vector<Path>() : tokenizer_files(folder);
    for (const Path& name : model_files(folder)) {
      if (std::filesystem::exists(derived / name) || std::ranges::count(replaced, name) > 0)
        continue;
      make_folder((derived / name).parent_path());
      std::filesystem::create_symlink(std::filesystem::absolute(folder / name), derived / name);
    }
  });
}

Path with_safetensors(const Path& folder) {
  const Config named = Config::parse(read_model_config(folder))["transformers_weights"];
  if (const std::string name = named.word("model.safetensors");
      name != "model.safetensors" && name != "model.safetensors.index.json") {
    named.reject("Plait reads model.safetensors or its index; rename that, and remove the key");
  }

  const bool is_old = std::filesystem::exists(folder / "pytorch_model.bin") ||
                      std::filesystem::exists(folder / "pytorch_model.bin.index.json");
  if (!is_old || has_tensor_set(folder, "model")) return folder;

  return derive_model(folder, "safetensors", [&](const Path& derived) {
    std::cerr << text("converting the weights in {} to safetensors\n", folder.string());
    call_on_model("convert", folder, derived);
  });
}

Path with_chat_template(const Path& folder, const std::string& source) {
  const ModelFacts facts = model_facts(read_model_config(folder));
  if (facts.task != Task::causal_lm) {
    refuse("--chat-template is for causal models, and {} is not one; leave it out",
           facts.architecture);
  }

  const std::string found = find_template(source);
  const std::string contents = found == "chatml"                      ? found
                               : std::filesystem::is_directory(found) ? files_key(found)
                                                                      : read_text(found);
  return derive_model(folder, "template " + contents, [&](const Path& derived) {
    const std::tuple<std::int64_t, std::int64_t, StopTokens> needs =
        Json::parse(call_on_model("give-template", folder, derived, {"--template=" + found}));
    const auto& [words, added, stops] = needs;
    add_stop_tokens(folder, stops, derived);

    if (words > facts.vocab && facts.image) {
      refuse("--chat-template {} needs new tokens, for which {} has no room; give another", source,
             facts.architecture);
    }

    // Many embeddings have rows to spare, and then the new tokens take those.
    if (words > facts.vocab) write_config(folder, derived, {{"vocab_size", words}});
    if (words <= facts.vocab && added == 0) return;
    write_stored_changes(derived, {.stored_vocab = facts.vocab});
  });
}

Path with_adapters_tokens(const Path& folder, const Path& adapter) {
  if (have_same_tokenizer(folder, adapter)) return folder;
  std::map<std::string, std::int64_t> missing = added_tokens(adapter);
  if (missing.empty() || tokenizer_files(folder).empty()) return folder;

  const std::int64_t words = model_facts(read_model_config(folder)).vocab;
  std::erase_if(missing, [&](const auto& token) { return token.second >= words; });
  for (const auto& [token, id] : added_tokens(folder)) missing.erase(token);
  if (missing.empty()) return folder;

  return derive_model(folder, "tokens " + files_key(adapter), [&](const Path& derived) {
    call_on_model("give-tokens", folder, derived,
                  {"--adapter=" + adapter.string(), text("--words={}", words)});
  });
}

Path with_adapters_eos(const Path& folder, const Path& adapter) {
  const std::string eos = tokenizer_setting(adapter, "eos_token");
  if (eos.empty() || eos == tokenizer_setting(folder, "eos_token") ||
      tokenizer_files(folder).empty())
    return folder;
  return derive_model(folder, "eos " + eos, [&](const Path& derived) {
    const Json stops = Json::parse(call_on_model("give-eos", folder, derived, {"--eos=" + eos}));
    add_stop_tokens(folder, stops, derived);
  });
}

Path with_stop_tokens(const Path& folder, const StopTokens& tokens) {
  if (stops_at_each(folder, tokens)) return folder;
  return derive_model(folder, "stop tokens " + Json(tokens).dump(),
                      [&](const Path& derived) { add_stop_tokens(folder, tokens, derived); });
}

Path with_image_size(const Path& folder, bool imports) {
  const std::string config = read_model_config(folder);
  if (!reads_images(config)) return folder;
  imports |= !is_built_in(config);
  const ImageFacts image = imports ? read_image(Config::parse(config)) : *model_facts(config).image;

  const auto is_there = [&](const char* name) { return std::filesystem::exists(folder / name); };
  if (std::ranges::none_of(image_processor_files, is_there)) {
    return derive_model(folder, "image processor", [&](const Path& derived) {
      write_text(derived / image_processor_files[0], default_image_processor(image));
    });
  }

  if (imports) return folder;  // the import takes its size from the processor
  const ImageFormat format = image_format(folder, image.colors);
  if (format.height == image.height && format.width == image.width) return folder;
  if (image.patches > 0) {
    refuse(
        "the image processor in {} makes images of {} x {}, but config.json has {} x {}; make the "
        "two agree",
        folder.string(), format.height, format.width, image.height, image.width);
  }
  return derive_model(folder, "image size", [&](const Path& derived) {
    write_config(folder, derived, {{"image_size", {format.height, format.width}}});
  });
}

bool lacks_classes(const Path& folder) {
  const std::string config = read_model_config(folder);
  const std::optional<std::string> classifier = classifier_for(config);
  const std::vector<Config> named = Config::parse(config)["architectures"].items();
  return classifier && (named.empty() || named.front().word("") != classifier);
}

std::vector<std::string> trained_classes(const Path& folder) {
  if (lacks_classes(folder)) return {};
  const Config known = Config::parse(read_model_config(folder))["id2label"];
  std::vector<std::string> names(known.keys().size());
  for (std::size_t place = 0; place < names.size(); ++place) {
    names[place] = known[std::to_string(place)].word("");
  }
  return names;
}

Path with_classes(const Path& folder, std::span<const std::string> names) {
  const std::optional<std::string> classifier = classifier_for(read_model_config(folder));
  if (!classifier)
    refuse("--labels is for encoders such as BERT and ViT, which can classify; leave it out");
  if (names.size() < 2 || std::set(names.begin(), names.end()).size() < names.size()) {
    refuse("a classifier needs two or more different labels, not {:.80}; list them with --labels",
           join(names, ", "));
  }

  Json changes = {{"architectures", Json::array({*classifier})},
                  {"problem_type", single_label_problem},
                  {"num_labels", nullptr}};
  for (std::size_t index = 0; index < names.size(); ++index) {
    changes["id2label"][std::to_string(index)] = names[index];
    changes["label2id"][names[index]] = index;
  }
  return derive_model(folder, json_file_text(changes), [&](const Path& derived) {
    write_config(folder, derived, changes);
    write_stored_changes(derived, {.other_classes = true});
  });
}

}  // namespace plait
