// Ranks as MPI processes, on CPUs: shared memory within a host, and a network between hosts.
#pragma once

#include <memory>

#include "comm/communicator.h"
#include "comm/timeout.h"
#include "kernels/device.h"

namespace plait {

// Starts MPI, which a process can do only once. Destroying the result waits for all ranks and ends
// MPI, unless an exception is on its way: then the process must exit, and mpirun ends the others.
// The ranks are renumbered by `group_by_host`. Only in a build with PLAIT_WITH_MPI.
std::unique_ptr<Transport> open_mpi_transport(Device& device, const Timeout& timeout);

}  // namespace plait
