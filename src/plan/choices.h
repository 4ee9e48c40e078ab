// The values that each part of a strategy may take, given the flags that the user has fixed.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "plan/planner.h"
#include "plan/seating.h"

namespace plait {

// Whether the compiler would take this strategy for the model.
bool accepts(const Graph& model, const Strategy& strategy);

// A flag that was given, and gains nothing while this axis has one rank.
struct IdleFlag {
  std::string_view name;
  Axis axis;
};

std::vector<IdleFlag> idle_flags(const FixedFlags& fixed, const Mesh& mesh);

// Every way to use all the devices, or the one mesh that the flags spell out. Refuses flags that
// leave none.
std::vector<Mesh> mesh_choices(const PlanRequest& request, const Graph& model);

std::vector<bool> sequence_parallel_choices(const PlanRequest& request, const Mesh& mesh);

// `rows` are those of the busiest replica in a step. Unless the model `accumulates`, its rows
// depend on each other and cannot be parted.
std::vector<std::int64_t> micro_batch_choices(const PlanRequest& request, const Mesh& mesh,
                                              std::int64_t rows, bool accumulates);

std::vector<Recompute> recompute_choices(const FixedFlags& fixed);

struct ScheduleChoice {
  ScheduleKind kind = ScheduleKind::one_f_one_b;
  int virtual_stages = 1;
};

std::vector<ScheduleChoice> schedule_choices(const FixedFlags& fixed, const Mesh& mesh, int layers);

struct ZeroChoice {
  int stage = 0;
  int shard_group = 0;
};

std::vector<ZeroChoice> zero_choices(const FixedFlags& fixed, const Seating& seating);

// Both from the least to the most.
std::vector<Offload> offload_choices(const PlanRequest& request);
std::vector<int> tile_choices(const FixedFlags& fixed, const Graph& model, int tp);

}  // namespace plait
