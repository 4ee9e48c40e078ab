// What a process gets from its parent, and hands to its children.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace plait {

// Nothing if it is unset or empty.
inline std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

// A variable that is 0 or 1.
inline std::optional<bool> environment_switch(const char* name) {
  const std::optional<std::string> word = environment_variable(name);
  if (!word) return std::nullopt;
  if (word != "0" && word != "1") refuse("{} is '{}'; use 0 or 1", name, *word);
  return word == "1";
}

// Arguments or variables as `exec` takes them. The pointers lead into `strings`.
inline std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& one) { return one.data(); });
  return pointers;
}

}  // namespace plait
