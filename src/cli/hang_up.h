// Keeps nohup in force. UCX, which Open MPI loads, takes over SIGHUP before `main` begins.
#pragma once

namespace plait {

// Ignores SIGHUP again, if it was ignored when the process started.
void restore_ignored_hang_up();

}  // namespace plait
