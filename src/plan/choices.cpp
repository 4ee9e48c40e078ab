#include "plan/choices.h"

#include <algorithm>

#include "base/error.h"
#include "base/range.h"
#include "base/strings.h"
#include "compile/compile.h"
#include "compile/feasible.h"
#include "compile/placement.h"

namespace plait {
namespace {

// On a rank, in a micro-batch. More would only cost memory.
constexpr std::int64_t most_cpu_tokens = 2048;
constexpr std::int64_t most_gpu_tokens = 65536;

constexpr std::int64_t least_stretch = 128;  // of tokens, for a rank on the context ring

int island_devices(const PlanRequest& request) {
  return device_count(request.cluster) / request.job.sync.islands;
}

std::vector<int> degrees(std::optional<int> fixed, int devices) {
  std::vector<int> divisors;
  for (int degree = 1; degree <= devices; ++degree) {
    if (devices % degree == 0 && fixed.value_or(degree) == degree) divisors.push_back(degree);
  }
  return divisors;
}

std::string fixed_degrees(const PlanRequest& request) {
  FixedFlags fixed = request.fixed;
  if (fixed.dp) *fixed.dp *= request.job.sync.islands;
  std::vector<std::string> flags;
  for (const auto& [name, degree] :
       {std::pair("dp", fixed.dp), std::pair("tp", fixed.tp), std::pair("cp", fixed.cp),
        std::pair("pp", fixed.pp), std::pair("shard-group", fixed.shard_group)}) {
    if (degree) flags.push_back(text("--{} {}", name, *degree));
  }
  if (fixed.servers > 1) flags.push_back(text("--servers {}", fixed.servers));
  return flags.empty() ? "this batch and length" : join(flags, " ");
}

void require_consistent(const FixedFlags& fixed) {
  for (const std::optional<int> count :
       {fixed.dp, fixed.tp, fixed.cp, fixed.pp, fixed.virtual_stages, fixed.tiles}) {
    if (count.value_or(1) < 1 || count > most_devices) {
      refuse("a degree of {} is not from 1 to {}; use one that is", *count, most_devices);
    }
  }
  if (fixed.micro_batch.value_or(1) < 1) refuse("--micro-batch must be at least 1");
  if (const std::vector<std::int64_t>& rows = fixed.replica_rows;
      !rows.empty() && (std::ssize(rows) != fixed.dp || std::ranges::max(rows) == 0)) {
    refuse(
        "--replica-rows must have a number for each of the {} replicas, not all 0; mend it, or "
        "leave it out",
        fixed.dp.value_or(1));
  }
}

// Has the compiler refuse, in its own words, what no choice of the other flags can mend.
void require_possible(const PlanRequest& request, const Graph& model) {
  const FixedFlags& fixed = request.fixed;
  const int devices = island_devices(request);
  Strategy least{.mesh = {.pp = fixed.pp.value_or(1),
                          .dp = fixed.dp.value_or(1),
                          .cp = fixed.cp.value_or(1),
                          .tp = fixed.tp.value_or(1)},
                 .sequence_parallel = fixed.sequence_parallel.value_or(false),
                 .virtual_stages = fixed.virtual_stages.value_or(1),
                 .recompute_layers = fixed.recompute_layers.value_or(0),
                 .tiles = fixed.tiles.value_or(1)};
  Mesh& mesh = least.mesh;
  const double ranks = 1.0 * mesh.pp * mesh.dp * mesh.cp * mesh.tp;
  if (ranks > devices) {
    refuse("{} needs {:.0f} devices, but {} has {}; lower the degrees, or leave some out",
           fixed_degrees(request), ranks * request.job.sync.islands, request.cluster.name,
           device_count(request.cluster));
  }

  if (!fixed.dp) mesh.dp = devices / rank_count(mesh);
  mesh.tp_shares = fixed.tp_shares;
  mesh.zero_shares = fixed.zero_shares;
  if (!mesh.zero_shares.empty() || (fixed.dp && fixed.shard_group)) {
    least.zero = fixed.zero.value_or(1);
    least.shard_group = fixed.shard_group.value_or(0);
  }
  require_feasible(model, least);
  if (fixed.stage_layers) {
    least.stage_layers = *fixed.stage_layers;
    const int stages = std::max<int>(std::ssize(least.stage_layers), 1);
    if (!fixed.pp) mesh.pp = std::max(stages / least.virtual_stages, 1);
    if (!fixed.virtual_stages) least.virtual_stages = std::max(stages / mesh.pp, 1);
    require_feasible(model, least);
  }
}

// Interleaved stages run in lockstep, so a layer more in one must not matter. The embedding and the
// head may each take a layer's place.
bool cuts_evenly(int layers, int stages) {
  return layers >= 4 * stages || (layers + 2) % stages <= 2;
}

}  // namespace

bool accepts(const Graph& model, const Strategy& strategy) {
  try {
    require_feasible(model, strategy);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::vector<IdleFlag> idle_flags(const FixedFlags& fixed, const Mesh& mesh) {
  std::vector<IdleFlag> idle;
  const auto needs = [&](Axis axis, std::string_view name, bool is_given) {
    if (is_given && mesh[axis] == 1) idle.push_back({name, axis});
  };
  needs(Axis::dp, "zero", fixed.zero > 0);
  needs(Axis::dp, "shard-group", fixed.shard_group.has_value());
  needs(Axis::dp, "reduce", fixed.servers > 0);
  needs(Axis::pp, "schedule", fixed.schedule || fixed.search_order);
  needs(Axis::pp, "virtual-stages", fixed.virtual_stages > 1);
  needs(Axis::pp, "stage-layers", fixed.stage_layers.has_value());
  needs(Axis::tp, "sequence-parallel", fixed.sequence_parallel == true);
  return idle;
}

std::vector<Mesh> mesh_choices(const PlanRequest& request, const Graph& model) {
  const FixedFlags& fixed = request.fixed;
  require_consistent(fixed);
  require_possible(request, model);
  const int devices = fixed.dp && fixed.tp && fixed.cp && fixed.pp
                          ? *fixed.dp * *fixed.tp * *fixed.cp * *fixed.pp
                          : island_devices(request);

  std::vector<Mesh> meshes;
  for (const int tp : degrees(fixed.tp, devices)) {
    const Strategy split{.mesh = {.tp = tp, .tp_shares = fixed.tp_shares},
                         .tiles = fixed.tiles.value_or(1)};
    if (tp > 1 && !accepts(model, split)) continue;
    for (const int cp : degrees(fixed.cp, devices / tp)) {
      if (cp > 1 && !accepts(model, {.mesh = {.cp = cp}})) continue;
      for (const int pp : degrees(fixed.pp, devices / tp / cp)) {
        const Mesh mesh{.pp = pp, .dp = devices / tp / cp / pp, .cp = cp, .tp = tp};
        if (fixed.dp.value_or(mesh.dp) != mesh.dp) continue;
        if (mesh.dp % std::max(fixed.shard_group.value_or(1), 1) != 0) continue;
        if (mesh.dp * mesh.cp < fixed.servers) continue;
        if (sequence_parallel_choices(request, mesh).empty()) continue;
        if (!schedule_choices(fixed, mesh, block_count(model) - 2).empty()) meshes.push_back(mesh);
      }
    }
  }

  // The user who asks for ZeRO or a schedule wants it to act.
  const auto idles_a_flag = [&](const Mesh& mesh) { return !idle_flags(fixed, mesh).empty(); };
  if (!std::ranges::all_of(meshes, idles_a_flag)) std::erase_if(meshes, idles_a_flag);

  // A replica with no rows, or a sliver of a row, is a last resort.
  const auto is_wasteful = [&](const Mesh& mesh) {
    return mesh.dp > request.job.island_rows() ||
           (mesh.cp > 1 && request.job.seq < least_stretch * mesh.cp);
  };
  if (!std::ranges::all_of(meshes, is_wasteful)) std::erase_if(meshes, is_wasteful);
  if (meshes.empty()) {
    const int copies = devices / (fixed.tp.value_or(1) * fixed.pp.value_or(1));
    if (copies > 0 && fixed.servers > copies) {
      refuse("--servers {0} exceeds the {1} ranks that sum each gradient; use {1} or less",
             fixed.servers, copies);
    }
    refuse("no layout of this model on the {} devices of {} has {}; change a flag, or leave it out",
           devices * request.job.sync.islands, request.cluster.name, fixed_degrees(request));
  }
  return meshes;
}

std::vector<bool> sequence_parallel_choices(const PlanRequest& request, const Mesh& mesh) {
  std::vector<bool> choices;
  for (const bool on : {false, true}) {
    const bool is_wanted = request.fixed.sequence_parallel.value_or(on && mesh.tp > 1) == on;
    const std::int64_t multiple = length_multiple({.mesh = mesh, .sequence_parallel = on});

    // Rows are padded to that multiple, but only for the user's own flags.
    const bool is_asked =
        (mesh.cp == 1 || request.fixed.cp) && (!on || request.fixed.sequence_parallel);
    if (is_wanted && (is_asked || request.job.seq % multiple == 0)) choices.push_back(on);
  }
  return choices;
}

std::vector<std::int64_t> micro_batch_choices(const PlanRequest& request, const Mesh& mesh,
                                              std::int64_t rows, bool accumulates) {
  const FixedFlags& fixed = request.fixed;
  if (const int count = micro_batch_count(fixed.order); count > 0) {
    const std::int64_t size = divide_up(rows, count);
    if (divide_up(rows, fixed.micro_batch.value_or(size)) != count) return {};
    return {size};
  }
  if (fixed.micro_batch) return {divide_up(rows, divide_up(rows, *fixed.micro_batch))};
  if (!accumulates) return {rows};

  const std::int64_t tokens = is_cpu(request.cluster) ? most_cpu_tokens : most_gpu_tokens;
  const std::int64_t most = std::clamp<std::int64_t>(tokens * mesh.cp / request.job.seq, 1, rows);
  std::vector<std::int64_t> sizes;
  for (std::int64_t limit = 1; limit < 2 * most; limit *= 2) {
    const std::int64_t evened = divide_up(rows, divide_up(rows, std::min(limit, most)));
    if (sizes.empty() || evened > sizes.back()) sizes.push_back(evened);
  }
  return sizes;
}

std::vector<Recompute> recompute_choices(const FixedFlags& fixed) {
  if (fixed.recompute || fixed.recompute_layers) return {fixed.recompute.value_or(Recompute::full)};
  return {Recompute::none, Recompute::selective, Recompute::full};
}

std::vector<ScheduleChoice> schedule_choices(const FixedFlags& fixed, const Mesh& mesh,
                                             int layers) {
  using enum ScheduleKind;
  std::optional<int> chunks = fixed.virtual_stages;
  if (fixed.stage_layers) {
    const int stages = std::ssize(*fixed.stage_layers);
    if (stages % mesh.pp != 0 || chunks.value_or(stages / mesh.pp) * mesh.pp != stages) return {};
    chunks = stages / mesh.pp;
  }

  std::vector<ScheduleChoice> choices;
  if (!fixed.order.empty()) {
    choices = {{has_weight_tasks(fixed.order) ? zero_bubble : one_f_one_b, chunks.value_or(1)}};
  } else if (fixed.schedule == interleaved && !chunks) {
    choices = {{interleaved, 2}, {interleaved, 3}, {interleaved, 4}};
  } else if (fixed.schedule || chunks > 1 || mesh.pp == 1) {
    choices = {
        {fixed.schedule.value_or(chunks > 1 ? interleaved : one_f_one_b), chunks.value_or(1)}};
  } else {
    choices = {{one_f_one_b, 1}, {zero_bubble, 1}, {naive, 1}};
    for (const int count : {2, 3}) {
      if (cuts_evenly(layers, count * mesh.pp)) choices.push_back({interleaved, count});
    }
  }
  std::erase_if(choices, [&](ScheduleChoice choice) {
    const int count = choice.virtual_stages;
    return chunks.value_or(count) != count || count * mesh.pp > layers + 2;
  });
  return choices;
}

std::vector<ZeroChoice> zero_choices(const FixedFlags& fixed, const Seating& seating) {
  const int replicas = seating.mesh.dp;
  if (replicas == 1) {
    return {{fixed.keeps_gathers == true
                 ? 1
                 : fixed.zero.value_or(fixed.shard_group || !fixed.zero_shares.empty() ? 1 : 0),
             fixed.shard_group.value_or(0)}};
  }

  // A pipeline has many micro-batches, so unless told otherwise it keeps its gathers if they fit.
  const auto is_allowed = [&](int stage) {
    if (fixed.zero < 2) return fixed.zero.value_or(stage) == stage;
    return stage == 1 ? fixed.keeps_gathers.value_or(seating.mesh.pp > 1)
                      : stage == fixed.zero && fixed.keeps_gathers != true;
  };

  std::vector<ZeroChoice> choices;
  const bool has_groups = fixed.shard_group || !seating.mesh.zero_shares.empty();
  for (int stage = has_groups ? 1 : 0; stage <= 3; ++stage) {
    if (!is_allowed(stage)) continue;
    choices.push_back({stage, fixed.shard_group.value_or(0)});
    if (stage == 0 || has_groups) continue;
    for (const auto& [size, routes] : seating.zero) {
      if (size > 1 && size < replicas) choices.push_back({stage, size});
    }
  }
  return choices;
}

std::vector<Offload> offload_choices(const PlanRequest& request) {
  using enum Offload;
  if (request.fixed.offload) return {*request.fixed.offload};
  if (is_cpu(request.cluster) && request.fixed.offload_target != OffloadTarget::disk) {
    return {request.fixed.offload_target ? optimizer : none};  // more would save nothing
  }
  if (request.fixed.offload_target) return {optimizer, gradients, weights, activations};
  return {none, optimizer, gradients, weights, activations};
}

std::vector<int> tile_choices(const FixedFlags& fixed, const Graph& model, int tp) {
  if (fixed.tiles) return {*fixed.tiles};
  std::vector<int> counts = {1, 4, 16, 64};
  std::erase_if(counts, [&](int tiles) {
    return tiles > 1 && !accepts(model, {.mesh = {.tp = tp}, .tiles = tiles});
  });
  return counts;
}

}  // namespace plait
