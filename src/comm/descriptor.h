// An open file or socket, and the check of the system call that made it.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace plait {

// Passes on the result of a system call. If that failed, it says "cannot `action`" and why.
template <typename Result>
Result check_call(Result result, std::string_view action) {
  if (result < 0) fail("cannot {}: {}", action, std::strerror(errno));
  return result;
}

class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(int number, std::string_view action) : number_(check_call(number, action)) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}

  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  ~Descriptor() {
    if (is_open()) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace plait
