// A copy within one rank from one layout, or tile, of a value to another.
#pragma once

#include "runtime/arena.h"

namespace plait {

// The layouts differ in one dimension at most. If `to` is partial where `from` is not, it gets
// zeros wherever another rank supplies the value.
void reshard(const View& from, const View& to, const Mesh& mesh, const Place& place,
             Device& device);

}  // namespace plait
