#include "models/settings.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/model.h"

namespace plait {
namespace {

constexpr std::int64_t most_classes = 1 << 20;

constexpr auto activations = std::to_array<std::pair<std::string_view, Activation>>({
    {"gelu", Activation::gelu},
    {"gelu_python", Activation::gelu},
    {"gelu_new", Activation::gelu_tanh},
    {"gelu_fast", Activation::gelu_tanh},
    {"gelu_accurate", Activation::gelu_tanh},
    {"gelu_pytorch_tanh", Activation::gelu_tanh},
    {"gelu_python_tanh", Activation::gelu_tanh},
    {"relu", Activation::relu},
    {"silu", Activation::silu},
    {"swish", Activation::silu},
    {"tanh", Activation::tanh},
});

}  // namespace

Activation read_activation(const Config& setting, std::string_view fallback) {
  return find_activation(setting.word(fallback), setting);
}

Activation find_activation(std::string_view name, const Config& setting) {
  std::string known;
  for (const auto& [word, activation] : activations) {
    if (word == name) return activation;
    known += text(" {}", word);
  }
  setting.reject(text("Plait has only these activations:{}", known));
}

Dim divide_into_heads(const Dim& embed, const Dim& heads) {
  if (embed.size % heads.size != 0) {
    refuse("config.json has {} attention heads, but they must divide its hidden size of {}",
           heads.size, embed.size);
  }
  return {"head_dim", embed.size / heads.size};
}

std::int64_t read_padding_row(const Config& config, const Dim& vocab, std::int64_t fallback) {
  const Config pad = config["pad_token_id"];
  if (!pad.given()) return pad.missing() && fallback < vocab.size ? fallback : -1;

  // As in PyTorch, a negative index counts from the end.
  return (pad.integer(0, -vocab.size, vocab.size - 1) + vocab.size) % vocab.size;
}

std::string read_architecture(const Config& config, std::string_view bare,
                              std::initializer_list<std::string_view> classes) {
  const std::vector<Config> named = config["architectures"].items();
  std::string name = named.empty() ? std::string(bare) : named.front().word(bare);
  if (name == bare || name.ends_with("ForPreTraining")) return std::string(*classes.begin());
  if (std::ranges::find(classes, name) != classes.end()) return name;

  std::string known;
  for (const std::string_view choice : classes) {
    known += text("{}\"{}\"", known.empty() ? "" : " or ", choice);
  }
  named.front().reject(
      text("Plait lacks that head; to train these weights for another task, name {}", known));
}

std::vector<std::string> read_classes(const Config& config) {
  const Config problem = config["problem_type"];
  if (problem.word(single_label_problem) != single_label_problem)
    problem.reject(text("Plait has only \"{}\"", single_label_problem));

  const Config names = config["id2label"];
  const Config count = config["num_labels"];
  const std::int64_t classes =
      count.integer(names.given() ? std::ssize(names.keys()) : 2, 1, most_classes);
  if (classes < 2) {
    (count.given() ? count : names)
        .reject(
            "one output means regression, which Plait lacks; list two or more classes with "
            "--labels");
  }

  std::vector<std::string> class_names(classes);
  for (std::int64_t index = 0; index < classes; ++index) {
    class_names[index] = names[std::to_string(index)].word(text("LABEL_{}", index));
  }
  return class_names;
}

std::int64_t read_window(const Config& kind, std::string_view global, std::string_view local,
                         std::int64_t window) {
  if (kind.word("") == global) return 0;
  if (kind.word("") != local) kind.reject(text(R"(it must be "{}" or "{}")", global, local));
  if (window == 0) kind.reject("the config sets no sliding window");
  return window;
}

void require_layers(const Config& list, std::int64_t described, std::int64_t layers) {
  if (described != layers) {
    list.reject(text("that describes {} layers and the model has {}", described, layers));
  }
}

void require_flag(const Config& setting, bool supported, std::string_view lacking) {
  if (setting.flag(supported) != supported) {
    setting.reject(text("Plait lacks {}; use a model in which it is {}", lacking, supported));
  }
}

}  // namespace plait
