#include "plan/candidates.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "base/error.h"
#include "base/range.h"
#include "compile/balance.h"
#include "compile/passes.h"
#include "plan/choices.h"
#include "plan/estimate.h"

namespace plait {
namespace {

// Below this fullness an estimate is trusted, so no further way to save memory is listed.
constexpr double comfortable = 0.7;

// A candidate is dropped if it is this much slower than one on its mesh that surely fits.
constexpr double outrun = 1.25;

// Offload takes up the host too, so it must promise more than a slight gain.
constexpr double offload_handicap = 1.05;

// Within these, a pipeline's fullest stage may need and find relief in other cuts.
constexpr double crowded = 0.95;
constexpr double past_relief = 1.5;

constexpr std::size_t most_branch_cuts = 3;

// Between a layer that is recomputed and one that is not.
BlockProfile blend(BlockProfile repeating, const BlockProfile& keeping, double share) {
  repeating.backward = std::lerp(keeping.backward, repeating.backward, share);
  repeating.kernels = std::lerp(keeping.kernels, repeating.kernels, share);
  repeating.kept = std::lerp(keeping.kept, repeating.kept, share);
  return repeating;
}

// Varies one field of `now_` in each function, from the outermost choice to the innermost.
class Enumerator {
 public:
  Enumerator(const PlanRequest& request, const Graph& model)
      : request_(request),
        model_(model),
        fixed_(request.fixed),
        meshes_(mesh_choices(request, model)),
        berths_(berths_of(request.cluster)),
        profiler_(model, *berths_[0].processor),
        accumulates_(accepts(model, {.micro_batches = 2})),
        depths_(offload_choices(request)) {
    for (const Mesh& mesh : meshes_) {
      if (!tile_counts_.contains(mesh.tp))
        tile_counts_[mesh.tp] = tile_choices(fixed_, model, mesh.tp);
    }
  }

  Candidates run() {
    const std::vector<DeviceMerit> merits = device_merits();
    for (const Mesh& plain : meshes_) {
      const int ranks = rank_count(plain) * request_.job.sync.islands;
      const auto devices = std::span(merits).first(ranks);
      for (const Mesh& mesh : share_choices(plain, fixed_, devices, profiler_.heads())) {
        const Mesh uneven{.tp = mesh.tp, .tp_shares = mesh.tp_shares};
        if (!mesh.tp_shares.empty() && !accepts(model_, {.mesh = uneven})) continue;
        vary_all(found_.seatings.emplace_back(
            seat(mesh, request_, std::span(berths_).first(ranks), devices)));
      }
    }
    if (found_.smallest.empty()) {
      refuse(
          "--order has {} micro-batches, and a replica's rows make another number; mend it, or "
          "change --micro-batch",
          micro_batch_count(fixed_.order));
    }
    std::ranges::stable_sort(found_.likely, {}, &Candidate::seconds);
    std::ranges::stable_sort(found_.smallest, {}, &Candidate::fullness);
    return std::move(found_);
  }

 private:
  Strategy& strategy() { return now_.strategy; }

  [[nodiscard]] std::vector<DeviceMerit> device_merits() const {
    std::map<const Processor*, double> known;
    std::vector<DeviceMerit> merits;
    for (const Berth& berth : berths_) {
      double& speed = known[berth.processor];
      if (speed == 0) speed = profiler_.speed_of(*berth.processor);
      merits.push_back({.speed = speed, .budget = budget_of(berth, request_)});
    }
    return merits;
  }

  [[nodiscard]] double bytes_without_model(const Mesh& mesh) const {
    const Program empty{.mesh = mesh, .ranks = {{}}};
    const FootprintOptions options{.on_gpu = !berths_[0].processor->is_cpu,
                                   .data_bytes = request_.job.data_bytes,
                                   .sync = {.islands = request_.job.sync.islands}};
    return static_cast<double>(footprint_of(empty, {}, options).total());
  }

  Sketch sketch() {
    return {.request = request_,
            .seating = *now_.seating,
            .strategy = strategy(),
            .profile = profile_,
            .stage_layers = stage_layers_,
            .fixed_bytes = fixed_bytes_};
  }

  void vary_all(const Seating& seating) {
    now_ = {.seating = &seating, .strategy = {.mesh = seating.mesh}};
    strategy().offload_target = fixed_.offload_target.value_or(OffloadTarget::host);
    strategy().servers = fixed_.servers;
    strategy().ranks_are_their_link = is_cpu(request_.cluster) && node_count(request_.cluster) == 1;
    fixed_bytes_ = bytes_without_model(seating.mesh);
    zeros_ = zero_choices(fixed_, seating);
    roomy_seconds_ = INFINITY;
    found_.smallest.push_back({.fullness = INFINITY});
    vary_micro_batch();
    if (found_.smallest.back().seating == nullptr) found_.smallest.pop_back();
  }

  void vary_micro_batch() {
    const std::int64_t rows = std::ranges::max(now_.seating->replica_rows);
    for (const std::int64_t size :
         micro_batch_choices(request_, strategy().mesh, rows, accumulates_)) {
      now_.micro_batch = size;
      strategy().micro_batches = static_cast<int>(divide_up(rows, size));
      for (const bool on : sequence_parallel_choices(request_, strategy().mesh)) {
        strategy().sequence_parallel = on;
        vary_recompute(static_cast<double>(std::min(size, rows)));
      }
    }
  }

  void vary_recompute(double rows) {
    const int layers = profiler_.layers();
    strategy().recompute = Recompute::none;
    const BlockProfile keeping = profiler_.profile(strategy(), rows).layer;

    for (const Recompute kind : recompute_choices(fixed_)) {
      strategy().recompute = kind;
      const ModelProfile& whole = profiler_.profile(strategy(), rows);

      // Only the first layers are repeated, which would unbalance a pipeline.
      std::vector<int> counts = {fixed_.recompute_layers.value_or(0)};
      const bool is_open = !fixed_.recompute && !fixed_.recompute_layers;
      if (kind == Recompute::full && is_open && strategy().mesh.pp == 1 && layers >= 4) {
        counts = {layers / 4, layers / 2, 3 * layers / 4, 0};
      }
      for (const int count : counts) {
        strategy().recompute_layers = count;
        profile_ = whole;
        if (count > 0) profile_.layer = blend(whole.layer, keeping, 1.0 * count / layers);
        vary_schedule();
      }
    }
  }

  void vary_schedule() {
    const int layers = profiler_.layers();
    for (const auto [kind, chunks] : schedule_choices(fixed_, strategy().mesh, layers)) {
      strategy().schedule = kind;
      strategy().virtual_stages = chunks;
      const std::vector<int> balanced =
          fixed_.stage_layers
              ? *fixed_.stage_layers
              : balance_layers(*now_.seating, profile_, layers, strategy().stages());
      for (const auto [stage, group] : zeros_) {
        strategy().zero = stage;
        strategy().shard_group = group;
        vary_savings(balanced);
      }
    }
  }

  // Tiles and offload only cost time, so they go as far as the budget may require and no further.
  void vary_savings(const std::vector<int>& balanced) {
    for (const Offload depth : depths_) {
      strategy().offload = depth;
      double before = INFINITY;
      const std::vector<int>& counts = tile_counts_.at(strategy().mesh.tp);
      for (const int tiles : counts) {
        strategy().tiles = tiles;
        const bool is_enough = !consider(balanced);
        if (is_enough && tiles == counts[0]) return;
        if (is_enough || now_.fullness > 0.97 * before) break;
        before = now_.fullness;
      }
    }
  }

  // Moves layers from the fullest stage to the one with the most room, while that helps.
  void relieve_fullest_stage() {
    const auto ranks = std::views::iota(0, strategy().mesh.pp);
    const auto fullness = [&](int rank) { return estimate_fullness(sketch(), rank); };
    while (true) {
      const auto [roomiest, fullest] = std::ranges::minmax(ranks, {}, fullness);
      const double before = fullness(fullest);
      if (before < crowded || stage_layers_[fullest] < 2) return;

      --stage_layers_[fullest];
      ++stage_layers_[roomiest];
      if (fullness(roomiest) < before && fullness(fullest) < before) continue;
      ++stage_layers_[fullest];
      --stage_layers_[roomiest];
      return;
    }
  }

  // Says whether it may pay to save more memory than this candidate does.
  bool consider(const std::vector<int>& balanced) {
    // On like devices the compiler's own cuts are as quick, and need no flag.
    stage_layers_ = balanced;
    const bool is_unequal = !now_.seating->is_uniform && strategy().mesh.pp > 1;
    if (is_unequal && !fixed_.stage_layers) relieve_fullest_stage();
    if (is_unequal || fixed_.stage_layers) strategy().stage_layers = stage_layers_;

    if (!list()) return false;

    const bool has_own_cuts = strategy().mesh.pp > 1 && strategy().stage_layers.empty();
    if (has_own_cuts && now_.fullness > crowded && now_.fullness < past_relief) {
      const Candidate quickest = now_;
      relieve_fullest_stage();
      strategy().stage_layers = stage_layers_;
      if (stage_layers_ != balanced) list();
      now_ = quickest;
    }
    return true;
  }

  // Says the same, and lists the candidate unless it is hopeless.
  bool list() {
    ++found_.count;
    now_.seconds = estimate_seconds(sketch());
    if (strategy().offload != Offload::none) now_.seconds *= offload_handicap;
    if (now_.seconds > outrun * roomy_seconds_) return false;

    now_.fullness = estimate_fullness(sketch());
    Candidate& smallest = found_.smallest.back();
    if (now_.fullness < 0.99 * smallest.fullness) smallest = now_;
    if (now_.fullness <= fullness_doubt) found_.likely.push_back(now_);
    if (now_.fullness > comfortable) return true;

    roomy_seconds_ = std::min(roomy_seconds_, now_.seconds);
    return false;
  }

  const PlanRequest& request_;
  const Graph& model_;
  const FixedFlags& fixed_;
  std::vector<Mesh> meshes_;
  std::vector<Berth> berths_;
  Profiler profiler_;
  bool accumulates_;
  std::vector<Offload> depths_;
  std::map<int, std::vector<int>> tile_counts_;  // by tp

  Candidate now_;
  std::vector<ZeroChoice> zeros_;
  ModelProfile profile_;
  std::vector<int> stage_layers_;
  double fixed_bytes_ = 0;
  double roomy_seconds_ = 0;  // of the mesh's fastest candidate that surely fits
  Candidates found_;
};

// The best candidate of a few pipelines again, with a stage that begins where each branch does.
std::vector<Candidate> cut_at_branches(const std::vector<Candidate>& likely, const Graph& model) {
  const std::vector<int> branches = branch_starts(model);
  if (branches.empty()) return {};
  const Graph both_passes = differentiate(model);

  std::vector<Candidate> cut;
  for (const Candidate& candidate : likely) {
    const Strategy& strategy = candidate.strategy;
    if (strategy.mesh.pp == 1 || strategy.virtual_stages > 1 || candidate.fullness > 1) continue;
    if (std::ranges::count(cut, candidate.seating, &Candidate::seating) > 0) continue;

    std::vector<int>& layers = cut.emplace_back(candidate).strategy.stage_layers;
    layers = balance_blocks(both_passes, strategy.stages(), branches);
    --layers.front();  // the embeddings
    --layers.back();   // the head
    if (cut.size() == most_branch_cuts) break;
  }
  return cut;
}

}  // namespace

Candidates rank_candidates(const PlanRequest& request, const Graph& model) {
  Candidates found = Enumerator(request, model).run();
  if (!request.fixed.stage_layers) found.side_by_side = cut_at_branches(found.likely, model);
  return found;
}

}  // namespace plait
