// Warnings of what the user has given and the job has no use for.
#pragma once

#include "cli/commands.h"

namespace plait {

// `job` is what `arguments` ask to train. Of another launcher's ranks, only the first speaks.
void warn_of_idle_settings(const Job& job, const Arguments& arguments);

}  // namespace plait
