// Finds a model's parameters among the weights of a Hugging Face folder.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/parameter.h"
#include "io/tensor_set.h"

namespace plait {

// The text of the folder's config.json.
std::string read_model_config(const Path& folder);

// A text or a token in tokenizer_config.json, such as "eos_token". Empty if it is not there.
std::string tokenizer_setting(const Path& folder, const std::string& name);

// How a folder's config.json has been changed on purpose, so that its weights no longer fit.
struct StoredChanges {
  std::int64_t stored_vocab = 0;  // if there are new words; those beyond it start as the mean
  bool other_classes = false;     // a head of another shape starts afresh
};

constexpr std::string_view stored_changes_name = "plait_changes.json";

void write_stored_changes(const Path& folder, const StoredChanges& changes);

class PretrainedWeights {
 public:
  // Refuses a folder that leaves a parameter unfilled, unless it `may_be_new`, or that stores one
  // in another shape, or a tied one twice with different values. Other tensors are ignored.
  PretrainedWeights(const Path& folder, std::span<const Parameter> parameters,
                    std::string_view base_prefix);

  // False for a new head, which the caller initializes.
  [[nodiscard]] bool has(const Parameter& parameter) const;

  void read(const Parameter& parameter, std::int64_t begin, std::span<float> values) const;

  // The type in which most of the weights are stored.
  [[nodiscard]] DType dtype() const { return dtype_; }

  // Whether it has a row for each word, of which some have yet to be learnt.
  [[nodiscard]] bool has_new_words(const Parameter& parameter) const;

 private:
  TensorSetReader stored_;
  std::map<std::string, std::string, std::less<>> stored_name_of_;
  std::map<std::string, std::vector<float>, std::less<>> new_row_of_;  // of grown parameters
  DType dtype_ = DType::fp32;
  std::int64_t stored_vocab_ = 0;  // if there are new words
};

}  // namespace plait
