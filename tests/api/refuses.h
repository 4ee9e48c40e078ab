#pragma once

#include <gmock/gmock.h>

#include <string>

#include "base/error.h"

namespace plait {

inline auto refuses(const std::string& part) {
  return testing::ThrowsMessage<InputError>(testing::HasSubstr(part));
}

}  // namespace plait
