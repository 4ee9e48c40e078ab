// Makes the system calls of the code under test misbehave.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <string_view>

namespace plait {

// In force while it lives.
class Faults {
 public:
  // Hears the name of each call, and returns the errno with which it fails, or 0.
  using Rule = std::function<int(std::string_view call)>;

  explicit Faults(Rule rule, std::size_t most_bytes = std::numeric_limits<std::size_t>::max());
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;
  ~Faults();

  const Rule rule;
  const std::size_t most_bytes;  // that one read or write moves
};

}  // namespace plait
