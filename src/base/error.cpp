#include "base/error.h"

#include <fmt/format.h>

namespace plait {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

}  // namespace plait
