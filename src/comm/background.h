// Makes a Communicator of a Group, by running its transfers in order beside the rank's computation.
#pragma once

#include <memory>

#include "comm/activity.h"
#include "comm/communicator.h"
#include "comm/group.h"

namespace plait {

// For a group whose `move` blocks: it gets a thread of its own. Destroying the Communicator drops
// the unfinished transfers, and returns once nothing uses their buffers.
std::unique_ptr<Communicator> on_worker_thread(std::unique_ptr<Group> group, Device& device,
                                               std::shared_ptr<RankActivity> activity);

// For a group whose `move` only queues work on its stream. The rank's thread does the queueing, so
// all ranks launch the transfers of different groups in the program's order, as NCCL requires.
std::unique_ptr<Communicator> on_side_stream(std::unique_ptr<Group> group, Device& device,
                                             std::shared_ptr<RankActivity> activity);

}  // namespace plait
