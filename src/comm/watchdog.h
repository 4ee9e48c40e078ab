// Finds the rank that holds up a job. Every rank sends rank 0 a pulse several times per timeout,
// and rank 1 watches rank 0. A rank that computes is never blamed, however long its step takes.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <thread>

#include "comm/activity.h"
#include "comm/timeout.h"

namespace plait {

// What a rank's thread has done since its last pulse.
enum class Pulse : std::uint8_t { worked, waited, stalled };

// A transport's channel for pulses. Neither call waits for the other rank.
struct PulseLine {
  std::function<void(int to, Pulse pulse)> send;
  std::function<std::optional<Pulse>(int from)> receive;  // the latest, if any is new
};

// Watches the calling thread, as rank `rank`, until the result is destroyed.
[[nodiscard]] std::jthread start_watchdog(int rank, int ranks, const RankActivity& activity,
                                          PulseLine line, const Timeout& timeout);

// Bounds the time in which the ranks connect or part, when no pulse can travel. It gives up unless
// the result is destroyed in time.
[[nodiscard]] std::jthread start_alarm(const Timeout& timeout, const char* stage);

}  // namespace plait
