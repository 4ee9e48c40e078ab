// UCX, which Open MPI loads, takes over SIGHUP before `main` begins.
#pragma once

namespace plait {

// Gives it the action that it had when the process started, such as none under nohup.
void restore_hang_up();

}  // namespace plait
