#include "train/reduction.h"

#include "base/error.h"

namespace plait {

void resolve_reduction(Job& job) {
  if (job.servers && job.reduce == Reduction::all_reduce) {
    refuse("--servers counts parameter servers, but --reduce is all-reduce; leave out either");
  }
  if (!job.servers && job.reduce != Reduction::parameter_server) return;

  if (job.zero > 0 || job.shard_group || job.gather || !job.zero_shares.empty()) {
    refuse(
        "ZeRO sums each part of a gradient on the replica that owns it, which leaves parameter "
        "servers nothing to do; leave out ZeRO's flags, or --reduce and --servers");
  }
  job.reduce = Reduction::parameter_server;
  job.servers = job.servers.value_or(1);
  job.zero = 0;
}

}  // namespace plait
