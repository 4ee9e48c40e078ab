// The flags of `plait generate`.
#pragma once

#include "cli/commands.h"

namespace plait {

Subcommand generate_subcommand();

}  // namespace plait
