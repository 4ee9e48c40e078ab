// Small helpers for words and messages.
#pragma once

#include <cctype>
#include <span>
#include <string>
#include <string_view>

namespace plait {

inline std::string join(std::span<const std::string> words, std::string_view separator) {
  std::string joined;
  for (const std::string& word : words) {
    if (&word != words.data()) joined += separator;
    joined += word;
  }
  return joined;
}

inline std::string in_lower_case(std::string_view word) {
  std::string lower;
  for (const unsigned char letter : word) lower += static_cast<char>(std::tolower(letter));
  return lower;
}

}  // namespace plait
