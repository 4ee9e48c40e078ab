// The device that the tests run on.
#pragma once

#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "kernels/device.h"

namespace plait {

// The CPU, or the first GPU if PLAIT_TEST_DEVICE is "cuda".
inline DeviceOptions test_device() {
  const char* setting = std::getenv("PLAIT_TEST_DEVICE");
  const std::string_view name = setting == nullptr ? "cpu" : setting;
  if (name != "cpu" && name != "cuda") refuse("PLAIT_TEST_DEVICE is '{}'; use cpu or cuda", name);
  return {.kind = name == "cuda" ? DeviceKind::cuda : DeviceKind::cpu};
}

}  // namespace plait
