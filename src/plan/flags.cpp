#include "plan/flags.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/error.h"
#include "base/strings.h"

namespace plait {
namespace {

constexpr std::array schedule_names = {"naive", "gpipe", "1f1b", "interleaved", "zero-bubble"};
constexpr std::array recompute_names = {"none", "selective", "full"};
constexpr std::array depth_names = {"optimizer", "gradients", "weights", "activations"};

std::string exact_size(Bytes bytes) {
  for (const char* unit : {"", "KiB", "MiB"}) {
    if (bytes % 1024 != 0) return text("{}{}", bytes, unit);
    bytes /= 1024;
  }
  return text("{}GiB", bytes);
}

}  // namespace

std::vector<std::string> lines_of(const Schedule& order) {
  std::vector<std::string> lines;
  std::istringstream stream(to_text(order));
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::vector<std::string> flags_of(const RunPlan& plan, const PlanRequest& request) {
  const Strategy& strategy = plan.strategy;
  std::vector<std::string> flags;
  const auto add = [&](std::string_view name, const auto& value) {
    flags.insert(flags.end(), {text("--{}", name), text("{}", value)});
  };
  const auto add_list = [&](std::string_view name, const auto& values) {
    if (!values.empty()) flags.push_back(text("--{}", name));
    for (const auto& value : values) flags.push_back(text("{}", value));
  };

  for (const Axis axis : {Axis::dp, Axis::tp, Axis::cp, Axis::pp}) {
    add(name_of(axis), strategy.mesh[axis] * (axis == Axis::dp ? request.job.sync.islands : 1));
  }
  add_list("replica-rows",
           request.fixed.replica_rows.empty() ? plan.replica_rows : request.fixed.replica_rows);
  add_list("tp-shares", strategy.mesh.tp_shares);
  if (strategy.sequence_parallel) flags.emplace_back("--sequence-parallel");
  if (!strategy.sequence_parallel && strategy.mesh.tp > 1)
    flags.emplace_back("--sequence-parallel=false");
  add("micro-batch", plan.micro_batch);

  if (!request.fixed.order.empty()) {
    add_list("order", lines_of(request.fixed.order));
  } else if (strategy.stages() > 1 || strategy.schedule != ScheduleKind::one_f_one_b) {
    const char* const named = schedule_names.at(static_cast<std::size_t>(strategy.schedule));
    add("schedule", plan.order.empty() ? named : "auto");
  }
  if (strategy.virtual_stages > 1 || !plan.order.empty()) {
    add("virtual-stages", strategy.virtual_stages);
  }
  add_list("stage-layers", strategy.stage_layers);

  const int zero = request.fixed.zero.value_or(strategy.zero);
  add("zero", zero);
  if (zero > 1 && (strategy.zero == 1 || strategy.mesh.pp > 1))
    add("gather", strategy.zero == 1 ? "step" : "micro-batch");
  if (strategy.shard_group > 0) add("shard-group", strategy.shard_group);
  if (strategy.servers > 0) {
    add("reduce", "parameter-server");
    add("servers", strategy.servers);
  }
  add_list("zero-shares", strategy.mesh.zero_shares);
  add("recompute", recompute_names.at(static_cast<std::size_t>(strategy.recompute)));
  if (strategy.recompute_layers > 0) add("recompute-layers", strategy.recompute_layers);
  add("tile", strategy.tiles);
  if (strategy.offload != Offload::none) {
    add("offload", strategy.offload_target == OffloadTarget::host ? "cpu" : "nvme");
    add("offload-depth", depth_names.at(static_cast<std::size_t>(strategy.offload) - 1));
  }
  if (request.memory) add("memory", exact_size(*request.memory));
  return flags;
}

std::string all_flags(const RunPlan& plan) {
  std::vector<std::string> words = plan.flags;
  for (std::string& word : words) {
    if (word.find(' ') != std::string::npos) word = text("'{}'", word);
  }
  return join(words, " ");
}

std::string short_flags(const RunPlan& plan) {
  constexpr auto defaults = std::to_array<std::string_view>(
      {"--dp 1", "--tp 1", "--cp 1", "--pp 1", "--zero 0", "--recompute none", "--virtual-stages 1",
       "--tile 1", "--sequence-parallel=false"});

  std::vector<std::string> flags;  // each with its values
  for (const std::string& word : plan.flags) {
    if (word.starts_with("--")) {
      flags.push_back(word);
    } else {
      flags.back() += " " + word;
    }
  }
  std::erase_if(flags, [&](const std::string& flag) {
    return std::ranges::count(defaults, flag) > 0 || flag.starts_with("--memory") ||
           flag.starts_with("--order") || flag.starts_with("--replica-rows");
  });
  return join(flags, " ");
}

}  // namespace plait
