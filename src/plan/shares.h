// Unequal shares of a mesh, for devices that differ in speed or memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/planner.h"

namespace plait {

struct DeviceMerit {
  double speed = 0;  // on the job's model, in any unit
  Bytes budget = 0;
};

// `mesh` as it is, and then with the shares that are worth trying on these devices, by rank. The
// model's tensors split cleanly into `heads` parts.
std::vector<Mesh> share_choices(const Mesh& mesh, const FixedFlags& fixed,
                                std::span<const DeviceMerit> devices, std::int64_t heads);

// A member's share over an equal one. Members repeat, as ZeRO's groups do along dp.
double load_of(const std::vector<int>& shares, int member);

// The member with the largest share.
int most_loaded(const std::vector<int>& shares);

// Gives each unit in turn to the member that would finish it first.
std::vector<std::int64_t> apportion(std::int64_t units, const std::vector<double>& speeds);

}  // namespace plait
