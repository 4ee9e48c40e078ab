// The hardware under a job whose devices are resolved, as the planner wants it described.
#pragma once

#include <string>
#include <vector>

#include "io/file.h"
#include "plan/cluster.h"
#include "train/job.h"

namespace plait {

bool is_under_outside_launcher();

// From names and sizes alone, with the catalogue's rates or typical ones. Like hosts get the same.
Cluster nominal_cluster(const Job& job);

// With measured rates, which a quick doctor takes if none are cached. Ranks under an outside
// launcher each plan for themselves and must agree, so they get those of a doctor that ran
// under the launcher, or else the nominal ones.
Cluster local_cluster(const Job& job);

// In the cache. It depends on the hardware, and on the ranks, threads and transport that share it.
Path description_file(const Job& job);

// One that other programs have disturbed serves only for some minutes.
void save_description(const Path& file, const std::string& toml, bool is_disturbed);

// The command that examines this job's devices, without the program's name.
std::vector<std::string> doctor_arguments(const Job& job, bool quick);

}  // namespace plait
