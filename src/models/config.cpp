#include "models/config.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace plait {
namespace {

using Json = nlohmann::json;

std::string describe(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_array()) return "a list";
  if (value->is_object()) return "an object";
  return value->dump();
}

}  // namespace

Config::Config(std::shared_ptr<const Json> value, std::string path)
    : value_(std::move(value)), path_(std::move(path)) {}

Config Config::parse(std::string_view json) {
  std::shared_ptr<const Json> file;
  try {
    file = std::make_shared<const Json>(Json::parse(json));
  } catch (const Json::exception& error) {
    refuse("config.json is not valid JSON; mend it or download it again ({})", error.what());
  }
  if (!file->is_object()) {
    refuse("config.json holds {}, but it must hold an object of settings", describe(file.get()));
  }
  return {file, ""};
}

Config Config::inner(const Json& value, std::string path) const {
  return {std::shared_ptr<const Json>(value_, &value), std::move(path)};
}

Config Config::operator[](std::string_view key) const {
  std::string path = path_.empty() ? std::string(key) : text("{}.{}", path_, key);
  if (given() && !value_->is_object()) reject("it must be an object");
  if (!given() || !value_->contains(key)) return {nullptr, std::move(path)};
  return inner(value_->at(key), std::move(path));
}

Config Config::first_of(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Config setting = (*this)[key]; setting.given()) return setting;
  }
  return (*this)[*std::rbegin(keys)];
}

bool Config::given() const { return !missing() && !value_->is_null(); }

bool Config::is_list() const { return given() && value_->is_array(); }

bool Config::flag(bool fallback) const {
  if (!given()) return fallback;
  if (!value_->is_boolean()) reject("it must be true or false");
  return value_->get<bool>();
}

std::string Config::word(std::string_view fallback) const {
  if (!given()) return std::string(fallback);
  if (!value_->is_string()) reject("it must be a string");
  return value_->get<std::string>();
}

double Config::positive(double fallback) const {
  if (!given()) return fallback;
  if (!value_->is_number() || value_->get<double>() <= 0) reject("it must be a number above 0");
  return value_->get<double>();
}

double Config::rate(double fallback) const {
  if (!given()) return fallback;
  if (!value_->is_number() || value_->get<double>() < 0 || value_->get<double>() >= 1) {
    reject("it must be a number that is at least 0 and less than 1");
  }
  return value_->get<double>();
}

std::int64_t Config::integer(std::int64_t fallback, std::int64_t least, std::int64_t most) const {
  if (!given()) return fallback;
  // As a double, a number beyond int64 is out of range and does not wrap around.
  if (!value_->is_number_integer() || value_->get<double>() < static_cast<double>(least) ||
      value_->get<double>() > static_cast<double>(most)) {
    reject(text("it must be a whole number from {} to {}", least, most));
  }
  return value_->get<std::int64_t>();
}

std::vector<Config> Config::items() const {
  std::vector<Config> items;
  if (!given()) return items;
  if (!value_->is_array()) reject("it must be a list");
  for (const Json& item : *value_) {
    items.push_back(inner(item, text("{}[{}]", path_, items.size())));
  }
  return items;
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  if (!given()) return keys;
  if (!value_->is_object()) reject("it must be an object");
  for (const auto& entry : value_->items()) keys.push_back(entry.key());
  return keys;
}

void Config::reject(std::string_view objection) const {
  refuse("\"{}\" in config.json is {}, but {}", path_, describe(value_.get()), objection);
}

}  // namespace plait
