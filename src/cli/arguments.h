// Reads a command's arguments, by the table of settings.
#pragma once

#include <optional>

#include "cli/commands.h"
#include "train/settings.h"

namespace plait {

// Prints the command's help and returns nothing, if that is asked for. A repeated flag takes its
// last value, except that --data, --eval-data and --cluster add up.
std::optional<Arguments> parse_arguments(const Subcommand& command, Words words);

}  // namespace plait
