#include "models/imported.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "graph/image_ops.h"
#include "graph/op.h"
#include "graph/text.h"
#include "models/config.h"
#include "models/freeze.h"

namespace plait {
namespace {

constexpr const char* image_head = "ForImageClassification";
constexpr const char* text_head = "ForSequenceClassification";

// The importer's text has this type wherever the run's own is meant.
constexpr DType compute_type = DType::bf16;

Config result_in(std::string_view config_json) {
  Config result = Config::parse(config_json)[import_key];
  if (const Config version = result["version"]; version.size(0) != import_version) {
    version.reject(text("this Plait reads version {}; import the model again", import_version));
  }
  return result;
}

bool has_dropout(const Node& node) { return node.attributes.all().contains("rate"); }

// One import serves all runs, so it has dropouts at a rate of zero, and copies that fp32 can spare.
bool is_idle(const Graph& graph, const Node& node) {
  if (node.op == &op::copy) return graph.values[node.outputs[0]].type.dtype == DType::fp32;
  return node.op != &op::attention && has_dropout(node) && node.attributes.number("rate") == 0;
}

void bypass_idle_nodes(Graph& graph) {
  std::vector<ValueId> renamed(graph.values.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = renamed[input];
    if (is_idle(graph, node)) renamed[node.outputs[0]] = node.inputs[0];
  }
}

}  // namespace

bool is_imported(std::string_view config_json) {
  return Config::parse(config_json)[import_key].given();
}

std::optional<std::string> imported_classifier(std::string_view config_json) {
  const Config config = Config::parse(config_json);
  const std::vector<Config> named = config["architectures"].items();
  std::string name = named.empty() ? "" : named.front().word("");
  const auto in_place_of = [&](std::initializer_list<std::string_view> heads,
                               const char* classifier) -> std::optional<std::string> {
    for (const std::string_view head : heads) {
      if (name.ends_with(head)) return name.substr(0, name.size() - head.size()) + classifier;
    }
    return std::nullopt;
  };

  if (name.ends_with(image_head)) return name;
  if (config["num_channels"].given() && !config["text_config"].given()) {
    if (name.empty()) return image_head;  // the importer knows the class by the model's type
    return in_place_of({"Model", "Backbone", "ForPreTraining", "ForMaskedImageModeling",
                        "ForImageClassificationWithTeacher"},
                       image_head);
  }

  // Where no head tells an encoder from a decoder, BERT's token types do.
  const bool is_encoder = config["type_vocab_size"].given() && !config["is_decoder"].flag(false);
  if (is_encoder && (name.empty() || (name.ends_with("Model") && !name.ends_with("HeadModel")))) {
    return text_head;
  }
  return in_place_of({"ForMaskedLM", "ForPreTraining", "ForQuestionAnswering",
                      "ForTokenClassification", "ForMultipleChoice", text_head},
                     text_head);
}

bool imported_reads_images(std::string_view config_json) {
  return imported_classifier(config_json).value_or("").ends_with(image_head);
}

Graph imported_graph(std::string_view graph_text, const ModelOptions& options) {
  if (options.lora) refuse("LoRA needs a model that is built in; train this one without it");

  Graph graph = parse_graph(graph_text);
  for (ValueInfo& value : graph.values) {
    if (value.type.dtype == compute_type) value.type.dtype = options.dtype;
    for (Dim& dim : value.type.shape) {
      if (dim.name == role::batch) dim.size = options.batch;
    }
  }
  for (Node& node : graph.nodes) {
    if (options.dropout && has_dropout(node))
      node.attributes = node.attributes.with("rate", *options.dropout);
    if (node.op != &op::batch_norm) continue;
    node.attributes = node.attributes.with("synchronized", options.training.sync_batch_norm);
  }
  bypass_idle_nodes(graph);
  return prune(std::move(graph));
}

Graph imported_model(std::string_view config_json, const ModelOptions& options) {
  const Config result = result_in(config_json);
  const std::string steady = options.dropout == 0 ? result["steady_graph"].word("") : "";
  Graph graph = imported_graph(steady.empty() ? result["graph"].word("") : steady, options);
  freeze(graph, options.training.frozen, result["facts"]["base_prefix"].word(""));
  return graph;
}

ModelFacts imported_facts(std::string_view config_json) {
  const Config facts = result_in(config_json)["facts"];
  const auto count = [&](std::string_view key) {
    return facts[key].integer(0, 0, Config::largest);
  };
  const auto* const task = std::ranges::find(task_names, facts["task"].word(""));
  if (task == task_names.end()) facts["task"].reject("Plait has no such task");

  std::vector<std::string> class_names;
  for (const Config& name : facts["class_names"].items()) class_names.push_back(name.word(""));
  std::optional<ImageFacts> image;
  if (const std::vector<Config> sizes = facts["image"].items(); sizes.size() == 3) {
    image = {.height = sizes[0].size(0), .width = sizes[1].size(0), .colors = sizes[2].size(0)};
  }
  return {.architecture = facts["architecture"].word(""),
          .base_prefix = facts["base_prefix"].word(""),
          .task = static_cast<Task>(task - task_names.begin()),
          .vocab = count("vocab"),
          .classes = std::ssize(class_names),
          .class_names = class_names,
          .token_types = count("token_types"),
          .max_length = count("max_length"),
          .first_position = count("first_position"),
          .pad_token = count("pad_token"),
          .decoder_start_token = count("decoder_start_token"),
          .image = image,
          .packs = facts["packs"].flag(false),
          .fixed_length = facts["fixed_length"].flag(false),
          .replicas_pad_alike = true};
}

std::vector<Parameter> with_unread(std::vector<Parameter> parameters,
                                   std::string_view config_json) {
  if (!is_imported(config_json)) return parameters;
  const Graph unread = parse_graph(result_in(config_json)["unread"].word(""));
  parameters.insert(parameters.end(), unread.parameters.begin(), unread.parameters.end());
  return parameters;
}

std::string describe_import(std::string_view config_json) {
  const ModelFacts facts = imported_facts(config_json);
  std::string line = "through torch.export";
  if (!facts.packs && facts.task != Task::classification) line += "; one document a row";
  if (facts.fixed_length) line += "; every row is padded to --seq";

  const Config result = result_in(config_json);
  if (const std::string switched = result["facts"]["switched"].word(""); !switched.empty())
    line += text("; its code has switched to {}, whatever config.json says", switched);

  const Config counts = result["fallback_ops"];
  std::vector<std::string> ops;
  for (const std::string& name : counts.keys()) {
    ops.push_back(text("{} ({})", name, counts[name].size(1)));
  }
  return ops.empty() ? line : text("{}; left to ATen: {}", line, join(ops, ", "));
}

}  // namespace plait
