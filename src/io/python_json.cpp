#include "io/python_json.h"

#include <algorithm>
#include <array>
#include <regex>
#include <string_view>

#include "base/error.h"

namespace plait {
namespace {

constexpr std::array<std::string_view, 3> words = {"Infinity", "-Infinity", "NaN"};

// Of the string that `json` begins with, and its quotes.
std::size_t string_length(std::string_view json) {
  std::size_t end = 1;
  while (end < json.size() && json[end] != '"') end += json[end] == '\\' ? 2 : 1;
  return std::min(end + 1, json.size());
}

}  // namespace

std::string read_python_json(const Path& path) {
  const std::string contents = read_text(path);
  std::string json;
  for (std::string_view rest = contents; !rest.empty();) {
    const auto* word = std::ranges::find_if(words, [&](auto one) { return rest.starts_with(one); });
    if (word != words.end()) {
      json += text(R"({{"__float__": "{}"}})", *word);
      rest.remove_prefix(word->size());
    } else {
      const std::size_t length = rest.front() == '"' ? string_length(rest) : 1;
      json += rest.substr(0, length);
      rest.remove_prefix(length);
    }
  }
  return json;
}

std::string with_bare_words(const std::string& json) {
  const std::regex spelt(R"re(\{\s*"__float__": "(-?Infinity|NaN)"\s*\})re");
  return std::regex_replace(json, spelt, "$1");
}

}  // namespace plait
