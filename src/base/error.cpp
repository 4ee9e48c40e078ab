#include "base/error.h"

#include <fmt/format.h>

#include <iostream>

namespace plait {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

void print_warning(const std::string& words) { std::cerr << "plait: warning: " + words + "\n"; }

}  // namespace plait
