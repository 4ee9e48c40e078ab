// Reads a config.json with checked types: `config["n_embd"].size(768)`.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

// A place in the file, which may hold nothing.
class Config {
 public:
  static constexpr std::int64_t largest = std::numeric_limits<std::int32_t>::max();

  static Config parse(std::string_view json);

  Config operator[](std::string_view key) const;

  // The first of these keys that has a value, for a setting with several names.
  [[nodiscard]] Config first_of(std::initializer_list<std::string_view> keys) const;

  // transformers gives a missing key its default, while a null may turn a feature off.
  [[nodiscard]] bool missing() const { return value_ == nullptr; }
  [[nodiscard]] bool given() const;  // neither missing nor null

  [[nodiscard]] bool is_list() const;

  // Each refuses a value of another type or out of its range, and returns `fallback` if none is
  // given.
  [[nodiscard]] bool flag(bool fallback) const;
  [[nodiscard]] std::string word(std::string_view fallback) const;
  [[nodiscard]] double positive(double fallback) const;
  [[nodiscard]] double rate(double fallback) const;  // in [0, 1)
  [[nodiscard]] std::int64_t integer(std::int64_t fallback, std::int64_t least,
                                     std::int64_t most) const;
  [[nodiscard]] std::int64_t size(std::int64_t fallback) const {
    return integer(fallback, 1, largest);
  }

  // The elements of a list, and the keys of an object. Both are empty if none is given.
  [[nodiscard]] std::vector<Config> items() const;
  [[nodiscard]] std::vector<std::string> keys() const;

  // Refuses with the message `"KEY" in config.json is VALUE, but OBJECTION`.
  [[noreturn]] void reject(std::string_view objection) const;

 private:
  Config(std::shared_ptr<const nlohmann::json> value, std::string path);

  [[nodiscard]] Config inner(const nlohmann::json& value, std::string path) const;

  std::shared_ptr<const nlohmann::json> value_;  // keeps the whole file alive
  std::string path_;
};

}  // namespace plait
