// The two ways in which Plait fails. A message names the thing, the cause and the way out.
#pragma once

#include <fmt/base.h>

#include <stdexcept>
#include <string>

namespace plait {

// Bad input or an impossible request: exit status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A failure while running: exit status 1.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::string format_arguments(fmt::string_view format, fmt::format_args arguments);

// fmt::format without the compile time of its header.
template <typename... Args>
std::string text(fmt::format_string<Args...> format, Args&&... args) {
  return format_arguments(format.get(), fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(format_arguments(format.get(), fmt::make_format_args(args...)));
}

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw RunError(format_arguments(format.get(), fmt::make_format_args(args...)));
}

void print_warning(const std::string& words);

// Of what may be a slip, but need not stop the work.
template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  print_warning(format_arguments(format.get(), fmt::make_format_args(args...)));
}

}  // namespace plait
