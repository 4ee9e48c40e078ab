#include "cli/idle_settings.h"

#include <algorithm>

#include "base/error.h"
#include "io/tensor_set.h"

namespace plait {
namespace {

void warn_of_unread_weights(const Job& job, const Arguments& arguments) {
  const Flags& flags = arguments.flags;
  if (!job.from_scratch || flags.contains("from-scratch") || !flags.contains("model")) return;
  if (std::filesystem::is_directory(*job.model) && !has_tensor_set(*job.model, "model")) return;
  warn(
      "{} sets from-scratch, so the weights of {} are not read; to start from them, add "
      "--from-scratch=false",
      arguments.path, *job.model);
}

// A flag that turns off what a job file has set up is no slip, and nor is a value that a run's
// job.toml only spells out.
bool is_asked_for_beside(const Setting& setting, const char* cause, const Job& job,
                         const Flags& flags) {
  if (flags.contains(setting.name)) return setting.print(job) != Words{"false"};
  return !flags.contains(cause) && setting.print(job) != setting.print(Job{}) &&
         std::ranges::count(job.planned, setting.name) == 0;
}

}  // namespace

void warn_of_idle_settings(const Job& job, const Arguments& arguments) {
  if (!speaks_for_job()) return;
  warn_of_unread_weights(job, arguments);

  const auto idle = [&](const Words& names, const char* cause, const char* as_flag) {
    for (const std::string& name : names) {
      if (is_asked_for_beside(*setting_called(name), cause, job, arguments.flags))
        warn("--{} has no effect with {}; leave one out", name, as_flag);
    }
  };
  if (job.optimizer == OptimizerKind::sgd) idle({"betas", "eps"}, "optimizer", "--optimizer sgd");
  if (job.no_save)
    idle({"save-every", "keep", "blocking-saves", "export-dtype"}, "no-save", "--no-save");
}

}  // namespace plait
