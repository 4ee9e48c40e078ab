// Reads a table of a TOML file with checked types. Every refusal names the file, line and key.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"

namespace plait {

// What a number in the file may be, before its unit is applied.
struct NumberLimits {
  double least = 1e-6;
  double most = 1e7;
};

class Section {
 public:
  static Section parse(std::string_view contents, std::string file);

  [[nodiscard]] bool has(std::string_view key) const;
  void require(std::string_view key) const;
  void allow_only(std::initializer_list<std::string_view> keys) const;

  [[nodiscard]] std::string word(std::string_view key) const;
  [[nodiscard]] int count(std::string_view key, int most) const;  // 1 if it is missing

  // Each leaves `value` as it is if the key is missing.
  void read(std::string_view key, double unit, double& value, NumberLimits limits = {}) const;
  void read(std::string_view key, Bytes unit, Bytes& value) const;

  [[nodiscard]] std::optional<Section> table(std::string_view key) const;
  [[nodiscard]] std::vector<Section> list(std::string_view key) const;  // of one table or more

  [[noreturn]] void reject(std::string_view key, std::string_view objection) const;

  // Runs `action`, and puts the place of `key` before any refusal.
  template <typename Action>
  auto blaming(std::string_view key, Action action) const {
    try {
      return action();
    } catch (const InputError& error) {
      reject(key, error.what());
    }
  }

 private:
  struct Contents;

  explicit Section(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

// In quotes, and escaped.
std::string toml_string(const std::string& word);

}  // namespace plait
