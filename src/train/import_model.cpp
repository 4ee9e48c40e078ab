#include "train/import_model.h"

#include <filesystem>
#include <iostream>
#include <string>

#include "base/strings.h"
#include "io/json.h"
#include "io/pretrained.h"
#include "models/image_layers.h"
#include "models/imported.h"
#include "train/adapter.h"
#include "train/data/adapt_model.h"
#include "train/data/cache.h"
#include "train/data/images.h"
#include "train/data/python.h"

namespace plait {
namespace {

constexpr const char* result_name = "import.json";
constexpr const char* constants_name = "constants.safetensors";
constexpr const char* import_again = "delete its folder, and it is made again";

void refuse_what_it_lacks(const Job& job) {
  const auto lacks = [&](std::string_view feature, std::string_view way_out) {
    refuse("{} is imported, and {} needs a model that is built in; {}", *job.model, feature,
           job.imports ? text("leave out --import, or {}", way_out) : way_out);
  };
  if (has_lora(job)) lacks("LoRA", "train a part of it with --freeze");
  if (job.cp > 1) lacks("--cp", "use --tp, --pp or --recompute");
  if (job.sequence_parallel.value_or(false)) lacks("--sequence-parallel", "use --tp alone");
}

// The importer's flag for the size of a classifier's images, or none.
std::vector<std::string> image_flag(const Path& folder, const std::string& config) {
  if (!reads_images(config) || !classifier_for(config)) return {};
  const ImageFormat format = image_format(folder, read_image(Config::parse(config)).colors);
  return {"--image", text("{}", format.height), text("{}", format.width),
          text("{}", format.colors)};
}

// Raise it when the importer writes other graphs in the same format, so that no old one is reused.
constexpr int importer_revision = 5;

// The import depends on nothing but the config, and the length or the images' size.
Path find_import(const Path& folder, Json config, std::optional<std::int64_t> seq) {
  for (const char* record : {"_name_or_path", "transformers_version", "dtype", "torch_dtype"}) {
    config.erase(record);
  }
  const std::string settings = json_file_text(config);
  const std::vector<std::string> image = image_flag(folder, settings);
  const CacheShelf shelf("imports", text("{}.{} {} {}", import_version, importer_revision, settings,
                                         join(image, " ")));
  const auto name_for = [](std::optional<std::int64_t> length) {
    return length ? text("seq-{}", *length) : "default";
  };
  const Path entry = shelf.find_or_make(name_for(seq), [&](const Path& out) {
    std::cerr << text("importing the {} model through torch.export\n",
                      config.value("model_type", ""));
    std::vector<std::string> call = {"import", "--model=" + folder.string(),
                                     "--out=" + out.string()};
    if (seq) call.push_back(text("--seq={}", *seq));
    call.insert(call.end(), image.begin(), image.end());
    PythonCall(call).next_line();
  });

  // The job that the ranks read, and a resumed one, names the length that Python chose.
  const std::int64_t chosen = read_json(
      entry / result_name, [](const Json& result) -> std::int64_t { return result.at("seq"); },
      import_again);
  return shelf.find_or_make(name_for(chosen),
                            [&](const Path& out) { std::filesystem::copy(entry, out); });
}

}  // namespace

Path with_import(Job& job, const Path& folder) {
  const std::string original = read_model_config(folder);
  if (!job.imports && is_built_in(original)) return folder;
  refuse_what_it_lacks(job);
  job.cp = 1;
  job.sequence_parallel = false;

  Json config = read_json(folder / "config.json", [](Json all) { return all; });
  config.erase(import_key);
  const Path entry = find_import(folder, config, job.seq);
  return derive_model(folder, entry.string(), [&](const Path& derived) {
    config[import_key] =
        read_json(entry / result_name, [](Json result) { return result; }, import_again);
    write_text(derived / "config.json", json_file_text(config));
    if (std::filesystem::exists(entry / constants_name)) {
      std::filesystem::copy(entry / constants_name, derived);
    }
  });
}

std::optional<TensorSetReader> open_constants(const Path& folder) {
  if (!std::filesystem::exists(folder / constants_name) ||
      !is_imported(read_model_config(folder))) {
    return std::nullopt;
  }
  return TensorSetReader(folder, Path(constants_name).stem().string());
}

Path weights_folder(const Job& job, const Path& folder, std::span<const Parameter> parameters,
                    std::string_view base_prefix) {
  if (!is_imported(read_model_config(folder))) return folder;
  const auto rewrite = [&](const std::string& how) {
    return derive_model(folder, how, [&](const Path& derived) {
      PythonCall({"weights", "--model=" + folder.string(), "--out=" + derived.string(), how})
          .next_line();
    });
  };
  if (job.from_scratch) return rewrite(text("--seed={}", job.seed));

  try {
    const PretrainedWeights as_they_are(folder, parameters, base_prefix);
    return folder;
  } catch (const InputError&) {
    if (!has_tensor_set(folder, "model")) throw;
    return rewrite("--stored");
  }
}

}  // namespace plait
