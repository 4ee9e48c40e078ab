// From a Hugging Face config.json to the graph of that model's loss on one device.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "models/lora.h"

namespace plait {

enum class Task : std::uint8_t { causal_lm, seq2seq, masked_lm, classification };

// As the Python package calls them.
constexpr std::array<std::string_view, 4> task_names = {"causal_lm", "seq2seq", "masked_lm",
                                                        "classification"};

constexpr std::string_view name_of(Task task) {
  return task_names.at(static_cast<std::size_t>(task));
}

// The one image that a model reads in each row.
struct ImageFacts {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t colors = 0;
  std::int64_t patches = 0;  // the tokens of a transformer over it, with a class token; or 0

  // For a decoder, whose text has `token` once for each patch after the skipped ones.
  std::int64_t token = -1;
  std::int64_t skipped_patches = 0;

  [[nodiscard]] std::int64_t tokens() const { return patches - skipped_patches; }
};

// What the data pipeline and the exporter need to know of a model.
struct ModelFacts {
  std::string architecture;  // the transformers class that opens the result
  std::string base_prefix;   // what a bare model's weights lack, such as "transformer."
  Task task = Task::causal_lm;
  std::int64_t vocab = 0;
  std::int64_t classes = 0;              // for classification
  std::vector<std::string> class_names;  // one for each class
  std::int64_t token_types = 0;          // 0 if the model has no segment embeddings
  std::int64_t max_length = 0;           // 0 for no limit
  std::int64_t first_position = 0;       // of a document's first token; RoBERTa's is not 0
  std::int64_t pad_token = 0;
  std::int64_t decoder_start_token = 0;  // for seq2seq
  std::optional<ImageFacts> image;

  // What the import of a model has found out.
  bool packs = true;          // documents that share a row stay apart
  bool fixed_length = false;  // every row must be padded to the full length

  // A value without rows, such as a position bias, may have a length. Replicas sum its gradient.
  bool replicas_pad_alike = false;
};

inline bool classifies_images(const ModelFacts& facts) {
  return facts.image && facts.task == Task::classification;
}

struct Training {
  std::vector<std::string> frozen;  // parts of the model, by the start of their weights' names
  bool sync_batch_norm = false;
};

struct ModelOptions {
  DType dtype = DType::fp32;
  std::int64_t batch = 1;         // the most rows in a micro-batch, over all replicas
  std::int64_t seq = 1;           // the most tokens in a row, and in an encoder's row
  std::optional<double> dropout;  // overrides every rate in the config
  std::optional<Lora> lora;
  Training training;
};

// Both refuse an architecture, or an option that changes its mathematics, that Plait lacks. The
// config's "architectures" chooses the task where a model has several.
ModelFacts model_facts(std::string_view config_json);

// The graph reads the inputs in base/batch.h, and has one result, "loss".
Graph build_model(std::string_view config_json, const ModelOptions& options);

// A config's "problem_type" for a classifier that chooses one class, which is all that Plait has.
constexpr std::string_view single_label_problem = "single_label_classification";

// The transformers class with which this kind of model classifies, if Plait has one.
std::optional<std::string> classifier_for(std::string_view config_json);

// Whether the facts have an image, for a config that may not be fit for training yet.
bool reads_images(std::string_view config_json);

}  // namespace plait
