#include "plan/search.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "models/model.h"
#include "plan/candidates.h"
#include "plan/evaluate.h"

namespace plait {
namespace {

// Counted work, and not a clock, ends the search, so that every rank finds the same plans.
constexpr double effort_on_one_node = 0.4e6;
constexpr double effort_on_many_nodes = 2.5e6;
constexpr int most_misfits = 12;

// Later finalists would be listed only for variety if they are estimated to be this much slower.
constexpr double rival_slack = 1.08;
constexpr int most_variants = 3;

std::tuple<int, int, int, int> degrees_of(const Mesh& mesh) {
  return {mesh.pp, mesh.dp, mesh.cp, mesh.tp};
}

class Finals {
 public:
  Finals(const PlanRequest& request, const Candidates& candidates)
      : request_(request),
        candidates_(candidates),
        most_effort_(device_count(request.cluster) > 8 ? effort_on_many_nodes
                                                       : effort_on_one_node) {}

  std::vector<RunPlan> run() {
    for (const Candidate& candidate : candidates_.likely) {
      if (std::ssize(plans_) >= request_.finalists || misfits_ >= most_misfits) break;
      if (!plans_.empty() && effort_ > most_effort_) break;
      if (may_fit(candidate) && is_worth_trying(candidate)) attempt(candidate);
    }
    for (const Candidate& candidate : candidates_.side_by_side) try_side_by_side(candidate);
    for (const Candidate& candidate : candidates_.smallest) {
      const bool is_hopeless = nearest_ && candidate.fullness > fullness_doubt;
      if (!plans_.empty() || is_hopeless || misfits_ >= most_misfits + 3) break;
      attempt(candidate);
    }
    if (plans_.empty()) return {nearest_->plan};

    sort_plans();
    if (request_.fixed.search_order) search_order();
    return std::move(plans_);
  }

 private:
  // Estimates of memory err alike for strategies that agree in these.
  using Family = std::tuple<Offload, int, int, Recompute, ScheduleKind>;

  static Family family_of(const Strategy& strategy) {
    return {strategy.offload, strategy.tiles, strategy.zero, strategy.recompute, strategy.schedule};
  }

  // The benefit of the doubt shrinks as the effort runs out.
  [[nodiscard]] bool may_fit(const Candidate& candidate) const {
    const auto worst = [](const auto& errors, const auto& key) {
      return errors.contains(key) ? errors.at(key) : 0;
    };
    const double known = std::max(worst(errors_by_family_, family_of(candidate.strategy)),
                                  worst(errors_by_mesh_, candidate.seating));
    const double unknown = 0.98 + (0.1 * std::min(effort_ / most_effort_, 1.0));
    return candidate.fullness * (known > 0 ? known : unknown) <= 1;
  }

  // Each mesh gets its best candidate. Those near the lead also get variants, but none that only
  // saves more memory than one that is known to fit.
  [[nodiscard]] bool is_worth_trying(const Candidate& candidate) const {
    const Strategy& own = candidate.strategy;
    int variants = 0;
    for (const RunPlan& plan : plans_) {
      const Strategy& other = plan.strategy;
      if (own.offload != Offload::none && other.offload == Offload::none) return false;
      if (degrees_of(other.mesh) != degrees_of(own.mesh)) continue;
      ++variants;
      const bool is_alike = plan.micro_batch == candidate.micro_batch &&
                            other.schedule == own.schedule && other.zero <= own.zero &&
                            other.virtual_stages == own.virtual_stages &&
                            other.sequence_parallel == own.sequence_parallel;
      if (is_alike || own.offload > other.offload || own.tiles > other.tiles ||
          own.recompute > other.recompute) {
        return false;
      }
    }
    if (variants == 0) return true;
    return candidate.seconds < rival_slack * best_estimate_ &&
           variants <
               (degrees_of(own.mesh) == degrees_of(plans_[0].strategy.mesh) ? most_variants : 1);
  }

  void attempt(const Candidate& candidate) {
    Evaluation result = evaluate(request_, candidate);
    effort_ += result.effort;
    for (double* error :
         {&errors_by_family_[family_of(candidate.strategy)], &errors_by_mesh_[candidate.seating]}) {
      *error = std::max(*error, result.fullness / candidate.fullness);
    }

    if (result.plan.fits) {
      if (plans_.empty()) best_estimate_ = candidate.seconds;
      plans_.push_back(std::move(result.plan));
      return;
    }
    ++misfits_;
    if (!nearest_ || result.fullness < nearest_->fullness) nearest_ = std::move(result);
  }

  // It is listed only if it beats its mesh's other plans.
  void try_side_by_side(const Candidate& candidate) {
    RunPlan cut = evaluate(request_, candidate).plan;
    const auto is_as_good = [&](const RunPlan& plan) {
      return plan.strategy.mesh == cut.strategy.mesh && plan.step.seconds <= cut.step.seconds;
    };
    if (cut.fits && std::ranges::none_of(plans_, is_as_good)) plans_.push_back(std::move(cut));
  }

  void sort_plans() {
    std::ranges::stable_sort(plans_, {}, [](const RunPlan& plan) { return plan.step.seconds; });
  }

  // For the best pipeline with one stage on each rank, and the best with several.
  void search_order() {
    for (const bool interleaves : {false, true}) {
      const auto pipeline = std::ranges::find_if(plans_, [&](const RunPlan& plan) {
        return plan.strategy.mesh.pp > 1 && (plan.strategy.virtual_stages > 1) == interleaves;
      });
      if (pipeline != plans_.end()) *pipeline = with_searched_order(request_, *pipeline);
    }
    sort_plans();
  }

  const PlanRequest& request_;
  const Candidates& candidates_;
  double most_effort_;
  double effort_ = 0;

  std::vector<RunPlan> plans_;  // that fit
  double best_estimate_ = 0;

  // The most that memory has been, over its estimate.
  std::map<Family, double> errors_by_family_;
  std::map<const Seating*, double> errors_by_mesh_;
  int misfits_ = 0;
  std::optional<Evaluation> nearest_;
};

Candidates candidates_for(const PlanRequest& request) {
  const JobFacts& job = request.job;
  const ModelOptions one_row{.dtype = job.precision,
                             .seq = job.seq,
                             .dropout = job.dropout,
                             .lora = job.lora,
                             .training = job.training};
  return rank_candidates(request, build_model(job.writer, job.config, one_row));
}

}  // namespace

PlanAnswer search(const PlanRequest& request) {
  const Candidates candidates = candidates_for(request);
  return {.cluster = request.cluster.name,
          .devices = device_count(request.cluster),
          .precision = request.job.precision,
          .plans = Finals(request, candidates).run(),
          .candidates = candidates.count};
}

std::optional<RunPlan> first_fit(const PlanRequest& request) {
  Candidates candidates = candidates_for(request);
  if (candidates.likely.empty()) return std::nullopt;

  // Each tight candidate that turns out not to fit costs a compilation, which for a giant model in
  // many tiles takes seconds.
  std::ranges::stable_partition(
      candidates.likely, [](const Candidate& candidate) { return candidate.fullness < 0.8; });
  const RunPlan best = Finals(request, candidates).run().front();
  return best.fits ? std::optional(best) : std::nullopt;
}

}  // namespace plait
