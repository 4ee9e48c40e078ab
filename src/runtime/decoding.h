// The ops of generation that only copy. Their second inputs are read on the host.
#pragma once

#include "kernels/device.h"

namespace plait {

void remember(const Call& call, Device& device);
void pick(const Call& call, Device& device);

// Has a cached attention's queries stand where its `start` says, among the keys of the cache.
void place_queries(Call& call);

}  // namespace plait
