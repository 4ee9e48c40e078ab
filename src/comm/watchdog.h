// Finds the rank that holds up a job. Rank 0 and every other rank send each other a pulse many
// times per timeout. A rank that computes is never blamed, however long its step takes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "comm/activity.h"
#include "comm/hosts.h"
#include "comm/timeout.h"

namespace plait {

// Says whether a rank has worked since its last pulse, and at what. Only the watchdog reads it.
using Pulse = std::string;

// That of a rank which only waits for the others.
Pulse idle_pulse();

// A transport's channel for pulses. Neither call waits for the other rank.
struct PulseLine {
  std::function<void(const Pulse& pulse)> send;  // from rank 0 to all others, or else to rank 0
  std::function<std::optional<Pulse>(int from)> receive;  // the latest, if any is new
};

// Watches the calling thread, as rank `rank`, until the result is destroyed.
[[nodiscard]] std::jthread start_watchdog(int rank, HostNames hosts, const RankActivity& activity,
                                          PulseLine line, const Timeout& timeout);

// Gives up with `cause`, unless the result is destroyed within the timeout.
[[nodiscard]] std::jthread start_alarm(const Timeout& timeout, std::string cause);

// The alarm for the time in which the ranks connect or part, when no pulse can travel.
[[nodiscard]] std::jthread start_stage_alarm(Timeout timeout, const char* stage);

}  // namespace plait
