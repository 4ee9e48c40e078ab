#include "cli/hang_up.h"

#include <csignal>

namespace plait {
namespace {

struct sigaction& first_action() {
  static struct sigaction action{};
  return action;
}

void note_first_action() { sigaction(SIGHUP, nullptr, &first_action()); }

// What an executable lists in this section runs before any library's constructor.
[[gnu::section(".preinit_array"), gnu::used]] constexpr auto before_libraries = &note_first_action;

}  // namespace

void restore_hang_up() { sigaction(SIGHUP, &first_action(), nullptr); }

}  // namespace plait
