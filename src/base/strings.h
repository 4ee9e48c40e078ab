// Small helpers for building messages.
#pragma once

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

}  // namespace plait
