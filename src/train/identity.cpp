#include "train/identity.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <sstream>

#include "io/checksum.h"
#include "io/json.h"
#include "models/imported.h"
#include "train/data/cache.h"
#include "train/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr std::string_view config_prefix = "the model's ";
constexpr const char* data_key = "the data";
constexpr const char* weights_key = "the starting weights";
constexpr const char* stop_key = "the chats' stop token";
constexpr const char* preprocessing = "the tokenizer and the image processor";
constexpr const char* adapter_key = "the starting adapter";

constexpr std::int64_t sampled_elements = 1024;
constexpr std::size_t most_changes_shown = 5;

Identity identity_of_config(std::string_view config_json) {
  const std::set<std::string> records_of_saving = {
      "_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache", import_key};
  const Json config = Json::parse(config_json);

  Identity identity;
  for (const auto& [key, value] : config.items()) {
    if (!records_of_saving.contains(key)) identity[text("{}{}", config_prefix, key)] = value.dump();
  }
  return identity;
}

// Every stored identity lists three switches even when they are off. Any other is left out then, so
// that adding a switch to Plait does not turn each earlier run into another job.
bool is_listed(const Setting& setting, const Words& words) {
  const std::set<std::string> always_listed = {"from-scratch", "no-shuffle", "no-pack"};
  const bool is_off = setting.placeholder.empty() && words == Words{"false"};
  return setting.defines_job && !words.empty() && (!is_off || always_listed.contains(setting.name));
}

std::string value_in(const Identity& identity, const std::string& key) {
  const auto found = identity.find(key);
  return found == identity.end() ? "not set" : found->second;
}

bool are_alike(const std::string& key, const std::string& before, const std::string& now) {
  if (key != "--freeze" && key != "--lora-targets") return before == now;
  const auto in_any_order = [](const std::string& list) {
    std::istringstream words(list);
    return std::set<std::string>(std::istream_iterator<std::string>(words), {});
  };
  return in_any_order(before) == in_any_order(now);
}

std::string describe_change(const std::string& key, const std::string& before,
                            const std::string& now) {
  if (key == data_key) return "--data holds other tokens";
  if (key == weights_key) return "--model starts from other weights";
  return text("{} was {} and is now {}", key, excerpt(before, now), excerpt(now, before));
}

}  // namespace

Identity identity_of(const Job& job, std::string_view config_json, const std::string& data,
                     const std::string& weights) {
  Identity identity = identity_of_config(config_json);
  identity[data_key] = data;
  identity[weights_key] = weights;
  for (const Setting& setting : settings()) {
    const Words words = setting.print(job);
    if (is_listed(setting, words)) identity["--" + setting.name] = join(words, " ");
  }
  return identity;
}

std::string fingerprint(const StartingWeights& weights, std::span<const Parameter> parameters) {
  Checksum checksum;
  for (const Parameter& parameter : parameters) {
    if (!weights.has(parameter)) continue;

    std::vector<float> sample(std::min(sampled_elements, parameter.count()));
    const std::int64_t last = parameter.count() - std::ssize(sample);
    for (const std::int64_t begin : {std::int64_t{0}, last / 2, last}) {
      weights.read(parameter, begin, sample);
      checksum.add(std::as_bytes(std::span(sample)));
    }
  }
  return text("{:016x}", checksum.value());
}

std::string starting_fingerprint(const Identity& identity) {
  return value_in(identity, weights_key);
}

std::string data_fingerprint(const Identity& identity) { return value_in(identity, data_key); }

void record_stop_token(Identity& identity, std::int64_t token) {
  identity[stop_key] = std::to_string(token);
}

StopTokens recorded_stop_tokens(const Identity& identity) {
  if (!identity.contains(stop_key)) return {};
  return {std::stoll(identity.at(stop_key))};
}

void record_preprocessing(Identity& identity, const Path& model_folder) {
  identity[preprocessing] = preprocessing_key(model_folder);
}

bool had_other_preprocessing(const Identity& identity, const Path& model_folder) {
  return identity.contains(preprocessing) &&
         identity.at(preprocessing) != preprocessing_key(model_folder);
}

void record_adapter(Identity& identity, const std::string& settings) {
  identity[adapter_key] = settings;
}

std::optional<std::string> recorded_adapter(const Identity& identity) {
  if (!identity.contains(adapter_key)) return std::nullopt;
  return identity.at(adapter_key);
}

Identity compared_part(Identity identity) {
  identity.erase(adapter_key);
  identity.erase(stop_key);
  identity.erase(preprocessing);
  if (value_in(identity, "--optimizer") == "sgd") {
    identity.erase("--betas");
    identity.erase("--eps");
  }
  return identity;
}

std::string describe_changes(const Identity& before, const Identity& now) {
  Identity all_keys = before;
  all_keys.insert(now.begin(), now.end());

  std::vector<std::string> changes;
  for (const auto& [key, unused] : compared_part(all_keys)) {
    const std::string old_value = value_in(before, key);
    const std::string new_value = value_in(now, key);
    if (are_alike(key, old_value, new_value)) continue;
    changes.push_back(describe_change(key, old_value, new_value));
    if (key == data_key && now.contains(stop_key))
      changes.back() += " (which for chats depend on the template and on --chat-date too)";
  }

  if (changes.size() > most_changes_shown) {
    changes[most_changes_shown] = text("and {} more", changes.size() - most_changes_shown);
    changes.resize(most_changes_shown + 1);
  }
  return join(changes, ", ");
}

std::string describe_config_changes(const Identity& before, std::string_view config_json) {
  Identity config = before;
  std::erase_if(config, [](const auto& entry) { return !entry.first.starts_with(config_prefix); });
  return describe_changes(config, identity_of_config(config_json));
}

}  // namespace plait
