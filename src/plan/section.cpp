#include "plan/section.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/strings.h"

namespace plait {

struct Section::Contents {
  std::string file;
  std::shared_ptr<const toml::table> root;  // which owns `table`
  const toml::table& table;

  [[nodiscard]] Section inner(const toml::table& part) const {
    return Section(std::make_shared<Contents>(file, root, part));
  }
};

Section Section::parse(std::string_view contents, std::string file) {
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) {
    refuse("{} is in UTF-16; save it as UTF-8", file);
  }
  try {
    const auto root = std::make_shared<const toml::table>(toml::parse(contents));
    return Section(std::make_shared<Contents>(std::move(file), root, *root));
  } catch (const toml::parse_error& error) {
    refuse("{}, line {}: this is not valid TOML ({}); write lines such as `count = 8`", file,
           error.source().begin.line, error.description());
  }
}

bool Section::has(std::string_view key) const { return contents_->table.contains(key); }

void Section::require(std::string_view key) const {
  if (!has(key)) reject(key, "it is missing; add it");
}

void Section::allow_only(std::initializer_list<std::string_view> keys) const {
  for (const auto& [key, node] : contents_->table) {
    if (std::ranges::count(keys, key.str()) > 0) continue;
    const std::vector<std::string> known(keys.begin(), keys.end());
    reject(key.str(), text("there is no such key here; use {}", join(known, ", ")));
  }
}

std::string Section::word(std::string_view key) const {
  require(key);
  const auto* const word = contents_->table[key].as_string();
  if (word == nullptr) reject(key, "it must be a string; put it in quotes");
  if (word->get().empty()) reject(key, "it is empty; fill it in");
  return word->get();
}

int Section::count(std::string_view key, int most) const {
  if (!has(key)) return 1;
  const auto* const number = contents_->table[key].as_integer();
  if (number == nullptr || number->get() < 1 || number->get() > most) {
    reject(key, text("it must be a whole number from 1 to {}, without quotes", most));
  }
  return static_cast<int>(number->get());
}

void Section::read(std::string_view key, double unit, double& value, NumberLimits limits) const {
  if (!has(key)) return;
  const auto node = contents_->table[key];
  const double number = node.is_number() ? node.value_or(std::nan("")) : std::nan("");
  if (std::isnan(number) || number < limits.least || number > limits.most) {
    reject(key, text("it must be a number {} and at most {:.0f}, without quotes or a unit",
                     limits.least > 0 ? "above 0" : "of at least 0", limits.most));
  }
  value = number * unit;
}

void Section::read(std::string_view key, Bytes unit, Bytes& value) const {
  auto bytes = static_cast<double>(value);
  read(key, static_cast<double>(unit), bytes);
  value = std::llround(bytes);
}

std::optional<Section> Section::table(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  const toml::table* const table = contents_->table[key].as_table();
  if (table == nullptr)
    reject(key, text(R"(it must be a table; write {} = {{ kind = "…" }})", key));
  return contents_->inner(*table);
}

std::vector<Section> Section::list(std::string_view key) const {
  require(key);
  const auto node = contents_->table[key];
  if (node.is_table()) return {contents_->inner(*node.as_table())};
  if (!node.is_array_of_tables()) reject(key, "it must be a list of one table or more");

  std::vector<Section> sections;
  for (const toml::node& element : *node.as_array()) {
    sections.push_back(contents_->inner(*element.as_table()));
  }
  return sections;
}

void Section::reject(std::string_view key, std::string_view objection) const {
  const toml::node* const node = has(key) ? contents_->table.get(key) : &contents_->table;
  refuse("{}, line {}: {}: {}", contents_->file, node->source().begin.line, key, objection);
}

std::string toml_string(const std::string& word) {
  std::ostringstream stream;
  stream << toml::toml_formatter(toml::value(word), toml::format_flags::allow_unicode_strings);
  return stream.str();
}

}  // namespace plait
