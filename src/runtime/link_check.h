// Sends a known pattern between ranks. A link may stall or deliver zeros and report no error, as
// peer-to-peer has done between consumer GPUs.
#pragma once

#include "comm/communicator.h"
#include "comm/timeout.h"
#include "kernels/device.h"

namespace plait {

// All ranks call this together. Each sends to the `reach` ranks after it, and takes part in one
// sum. Fails on wrong data. If a transfer outlasts the deadline, another thread gives up on it.
void check_links(Device& device, Transport& transport, int reach, const Timeout& deadline);

}  // namespace plait
