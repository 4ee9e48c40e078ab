// Small helpers for building messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plait {

inline std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string joined;
  for (const std::string& word : words) {
    if (&word != words.data()) joined += separator;
    joined += word;
  }
  return joined;
}

}  // namespace plait
