// What a launcher tells a rank through environment variables. `launched_rank` reads them too.
#pragma once

#include "comm/store.h"
#include "train/launch.h"

namespace plait {

// Where the ranks of an NCCL job meet.
StoreAddress store_address(const LaunchedRank& place);

// Whether this rank must serve that store, because its launcher does not.
bool serves_store(const LaunchedRank& place);

}  // namespace plait
