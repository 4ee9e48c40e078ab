// How the parts of a GPU's back end say that they have fallen back to something slower.
#pragma once

#include <functional>
#include <string>

namespace plait::fused {

using Warn = std::function<void(const std::string&)>;

}  // namespace plait::fused
