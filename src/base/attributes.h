// The settings of one use of an op, such as a norm's epsilon.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace plait {

class Attributes {
 public:
  using Setting = std::variant<bool, std::int64_t, double, std::string, std::vector<double>>;
  using Map = std::map<std::string, Setting, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> settings) : settings_(settings) {}

  // Each fails if the setting is missing or of another type. A missing flag is off.
  [[nodiscard]] bool flag(std::string_view name) const;
  [[nodiscard]] std::int64_t integer(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] const std::string& word(std::string_view name) const;
  [[nodiscard]] const std::vector<double>& numbers(std::string_view name) const;

  [[nodiscard]] Attributes with(const std::string& name, Setting setting) const;
  [[nodiscard]] const Map& all() const { return settings_; }

  bool operator==(const Attributes&) const = default;

 private:
  Map settings_;
};

}  // namespace plait
