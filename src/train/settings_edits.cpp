// How a change to some of a job's settings bears on the others.
#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "train/settings.h"

namespace plait {
namespace {

bool places_job(const Setting& setting) {
  const bool is_idle = setting.name == "timeout" || setting.name == "max-restarts" ||
                       setting.name == "lazy" || setting.name == "planned";
  return setting.is_layout || (setting.group == "Devices" && !is_idle);
}

// The other settings whose defaults a run's job.toml spells out, and what those follow from.
const char* source_of_default(const Setting& setting) {
  if (setting.name == "lora-alpha") return "lora-rank";
  return setting.name == "export-dtype" ? "model" : nullptr;
}

void drop_outdated_choices(Job& job, const Flags& flags) {
  const auto bears_on_plan = [](const auto& flag) {
    const Words sizes = {"model", "batch", "seq", "precision", "lora-rank"};
    return places_job(find_setting(flag.first, "flag", "--")) ||
           std::ranges::count(sizes, flag.first) > 0;
  };
  const bool plans_again = std::ranges::any_of(flags, bears_on_plan);

  for (const std::string& name : std::exchange(job.planned, {})) {
    const Setting& setting = find_setting(name, "key", "");
    const char* const source = source_of_default(setting);
    const bool is_outdated = source != nullptr
                                 ? flags.contains(source) || flags.contains(setting.name)
                                 : plans_again && places_job(setting);
    if (is_outdated) {
      setting.reset(job);
    } else {
      job.planned.push_back(name);
    }
  }
}

}  // namespace

Job with_flags(Job job, const Flags& flags) {
  const auto given = [&](auto... names) { return (flags.contains(names) || ...); };
  const auto is = [&](const char* name, const char* word) {
    return given(name) && flags.at(name) == Words{word};
  };
  if (given("steps", "epochs")) job.steps = job.epochs = std::nullopt;
  if (given("data", "hold-out", "eval-data", "batch", "seq", "no-pack") && job.epochs)
    job.steps.reset();

  drop_outdated_choices(job, flags);
  if (given("devices", "tp", "cp", "pp")) job.dp.reset();
  if (given("dp", "cluster")) job.devices.reset();
  if (given("devices", "dp", "tp", "cp", "pp")) job.replica_rows.clear();
  if (given("pp", "virtual-stages")) job.stage_layers.clear();
  if (is("zero", "0")) job.shard_group.reset();
  if (is("zero", "0") || is("zero", "1")) job.gather.reset();
  if (given("tp")) job.tp_shares.clear();
  if (given("devices", "dp", "tp", "cp", "pp", "zero", "shard-group")) job.zero_shares.clear();
  if (is("reduce", "all-reduce")) job.servers.reset();
  if (given("recompute")) job.recompute_layers.reset();
  if (given("recompute-layers")) job.recompute.reset();
  if (given("offload") && !is("offload", "nvme")) job.offload_dir.reset();
  if (is("offload", "none")) job.offload_depth.reset();
  if (given("eval-data")) job.hold_out.reset();
  if (given("hold-out")) job.eval_data.clear();
  if (given("schedule", "pp", "virtual-stages")) job.order.clear();
  if (given("model")) job.revision.reset();
  if (given("adapter") && job.chat_template == job.adapter) job.chat_template.reset();
  if (is("sync", "step")) job = without_sync(std::move(job));
  if (is("sync", "local-sgd")) job.outer_lr = job.outer_momentum = std::nullopt;

  for (const auto& [name, words] : flags) {
    assign(job, find_setting(name, "flag", "--"), words, "--" + name);
  }
  if (given("schedule") && given("order") && job.schedule != ScheduleName::automatic) {
    refuse("--schedule and --order both say in which order a pipeline works; give one");
  }
  return job;
}

Job for_ranks(Job job, int ranks) {
  if (job.devices != ranks) drop_outdated_choices(job, {{"devices", {}}});
  return job;
}

Words flags_of(const Job& job) {
  Words flags;
  for (const Setting& setting : settings()) {
    const Words words = setting.print(job);
    if (words == setting.print(Job{})) continue;
    if (setting.placeholder.empty()) {
      flags.push_back(text("--{}{}", setting.name, words[0] == "true" ? "" : "=false"));
      continue;
    }
    flags.push_back("--" + setting.name);
    flags.insert(flags.end(), words.begin(), words.end());
  }
  return flags;
}

Job without_layout(Job job) {
  for (const Setting& setting : settings()) {
    if (setting.is_layout) setting.reset(job);
  }
  job.planned.clear();
  return job;
}

Job without_sync(Job job) {
  for (const Setting& setting : settings()) {
    if (setting.group == sync_group) setting.reset(job);
  }
  return job;
}

void note_planned(Job& resolved, const Job& asked) {
  for (const Setting& setting : settings()) {
    const bool is_filled_in = setting.print(asked).empty() && !setting.print(resolved).empty();
    const bool may_be_outdated = places_job(setting) || source_of_default(setting) != nullptr;
    if (may_be_outdated && is_filled_in &&
        std::ranges::count(resolved.planned, setting.name) == 0) {
      resolved.planned.push_back(setting.name);
    }
  }
}

}  // namespace plait
