// What ranks do through c10d's store: they meet there, and leave their pulses.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/error.h"
#include "comm/store.h"
#include "comm/timeout.h"
#include "comm/watchdog.h"

namespace plait {

using StorePointer = c10::intrusive_ptr<c10d::Store>;

// c10d's messages end in a C++ stack trace, and do not say what was being done.
template <typename Action>
auto explained(std::string_view what, const Action& action) {
  try {
    return action();
  } catch (const c10::Error& error) {
    fail("{} failed: {}", what, error.what_without_backtrace());
  }
}

// To one part of the store's keys. A connection serves one call at a time, so each thread that may
// block gets its own.
StorePointer connect_to_store(const StoreAddress& address, const std::string& part,
                              const Timeout& timeout);

// A number that all ranks get, and that no earlier job in this store has had. torchrun keeps its
// store when it restarts the ranks, and its own count of restarts may differ between hosts.
std::int64_t agree_on_attempt(c10d::Store& store, int rank, int ranks);

PulseLine pulse_line(const StorePointer& store, int rank);

}  // namespace plait
