// trace.json: one step's timeline in the Chrome trace format, which Perfetto opens.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/executor.h"

namespace plait {

// The one event that every rank has: its host, the seconds for which it computed, and its load,
// which grows as its inputs and its tensor-parallel share do.
std::string trace_total(std::span<const Activity> timeline, std::span<const MicroBatch> inputs,
                        const Mesh& mesh, int rank);

// One rank's other events, with times counted from `origin`. The rank is a process, and its
// compute, transfers and waiting are threads. Transfers that overlap get a thread each.
std::string trace_events(std::vector<Activity> timeline, const Mesh& mesh, int rank,
                         std::chrono::system_clock::time_point origin, std::int64_t most_events);

// The whole file, from every rank's events.
std::string trace_file(std::span<const std::string> events, std::int64_t step);

}  // namespace plait
