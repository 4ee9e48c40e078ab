// The settings of `plait train`, as far as they mean something to a program with its own loop.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api/engine.h"

namespace plait {

// As the command's flags: by name, and a word for each value.
using SettingWords = std::map<std::string, std::vector<std::string>>;

// Both let a caller do without job.h.
std::shared_ptr<const Job> job_from(const SettingWords& settings);
SettingWords layout_of(const Job& job);

// Refuses bad values and settings that an engine would ignore, and fills in the devices.
Job resolved_for_engine(Job job, const std::optional<Membership>& membership);

struct PlanTexts {
  std::string json;  // as from `plait plan --json`
  std::string table;
};

// For the job's `cluster`, with no need of its devices; without one, for this machine.
PlanTexts plan_model(const ModelDefinition& model, const Job& job);

}  // namespace plait
