// What this program was built with.
#pragma once

#include <string>

namespace plait {

// For `plait --version`.
std::string describe_build();

// Refuses a LibTorch of another version than the build's. It has no stable binary interface.
void require_same_libtorch();

}  // namespace plait
