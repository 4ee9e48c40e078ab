#include "plan/evaluate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/range.h"
#include "compile/compile.h"
#include "models/model.h"
#include "plan/estimate.h"
#include "plan/flags.h"
#include "plan/order.h"
#include "plan/profile.h"
#include "plan/rehearsal.h"
#include "plan/rounds.h"

namespace plait {
namespace {

constexpr double seconds_per_hour = 3600;

Graph model_of(const JobFacts& job, const RunPlan& plan) {
  return build_model(job.writer, job.config,
                     {.dtype = job.precision,
                      .batch = plan.micro_batch * plan.strategy.mesh.dp,
                      .seq = round_up(job.seq, length_multiple(plan.strategy)),
                      .dropout = job.dropout,
                      .lora = job.lora,
                      .training = job.training});
}

std::string limit_of(const RunPlan& plan) {
  constexpr std::array overheads = {Cause::memory, Cause::launch, Cause::tp,      Cause::cp,
                                    Cause::dp,     Cause::pp,     Cause::offload, Cause::sync};
  const auto share = [&](Cause cause) { return plan.step.spent_on(cause) / plan.step.seconds; };

  // Every plan has kernels that are bound by memory, so those must weigh more to be the story.
  const auto weight = [&](Cause cause) { return share(cause) / (cause == Cause::memory ? 3 : 1); };
  const Cause worst = std::ranges::max(overheads, {}, weight);
  if (weight(worst) > 0.1) return text("{} ({:.0f}%)", name_of(worst), 100 * share(worst));
  const bool repeats = plan.strategy.recompute == Recompute::full;
  return text("arithmetic{} ({:.0f}%)", repeats ? ", some repeated" : "",
              100 * share(Cause::arithmetic));
}

// Of the trained elements, what a rank answers for in the rounds between islands.
double synced_elements(const Program& program) {
  double all = 0;
  for (const Parameter& parameter : program.graph.parameters) {
    if (!parameter.frozen) all += static_cast<double>(parameter.count());
  }
  return all / rank_count(program.mesh);
}

Footprint footprint_at(const Place& place, const PlanRequest& request, const Rehearsal& rehearsal,
                       const FootprintOptions& options) {
  Footprint footprint = footprint_of(rehearsal, place, options);
  footprint.other_ranks = (request.sharing_ranks - 1) * (footprint.total() - footprint.process);
  return footprint;
}

// Fills in the plan's memory, and returns its fullness.
double measure_memory(RunPlan& plan, const PlanRequest& request, const Rehearsal& rehearsal) {
  const Mesh& mesh = plan.strategy.mesh;
  const OffloadTarget target = plan.strategy.offload_target;
  const std::vector<Berth> berths = berths_of(request.cluster);
  const FootprintOptions options{.on_gpu = !berths[0].processor->is_cpu,
                                 .threads = request.threads,
                                 .offload_target = target,
                                 .data_bytes = request.job.data_bytes,
                                 .step_bytes = request.job.step_bytes,
                                 .sync = request.job.sync,
                                 .is_evaluated = request.job.is_evaluated};

  double most = 0;
  double most_stored = 0;
  std::map<int, Bytes> stored;  // by node
  std::map<std::tuple<int, int, int>, Footprint> known;
  plan.peak_bytes.clear();
  for (int rank = 0; rank < rank_count(mesh) * request.job.sync.islands; ++rank) {
    // Where shares are equal, a stage's first rank has the largest.
    const Place place = place_of(mesh, rank % rank_count(mesh));
    const auto [entry, is_new] = known.try_emplace(
        {place.pp, mesh.tp_shares.empty() ? 0 : place.tp, zero_share_at(mesh, place)});
    if (is_new) entry->second = footprint_at(place, request, rehearsal, options);
    const Footprint& footprint = entry->second;
    plan.peak_bytes.push_back(footprint.total());

    const Berth& berth = berths[rank];
    const Bytes budget = budget_of(berth, request);
    const double fullness = static_cast<double>(footprint.total()) / static_cast<double>(budget);
    if (fullness > most) {
      most = fullness;
      plan.fullest = footprint;
      plan.fullest_rank = rank;
      plan.budget = budget;
    }

    const Bytes room = store_size(*berth.machine, target);
    const auto on_node = static_cast<double>(stored[berth.node] += footprint.offloaded);
    if (room > 0) most_stored = std::max(most_stored, on_node / static_cast<double>(room));
  }
  plan.fits = most <= 1 && most_stored <= 1;
  return joint_fullness(most, most_stored);
}

// `flops` are the model's, for one row.
void measure_time(RunPlan& plan, const PlanRequest& request, const Rehearsal& rehearsal,
                  double flops) {
  const JobFacts& job = request.job;
  plan.step = simulate(rehearsal, price(rehearsal.program, request, plan));
  add_rounds(plan, request, synced_elements(rehearsal.program));
  plan.limit = limit_of(plan);

  std::vector<Berth> berths = berths_of(request.cluster);
  berths.resize(std::int64_t{rank_count(plan.strategy.mesh)} * job.sync.islands);
  double peak = 0;
  std::map<int, std::optional<double>> prices;  // by node
  for (const Berth& berth : berths) {
    peak += berth.processor->matmul_rate(job.precision);
    prices[berth.node] = berth.machine->price_per_hour;
  }

  const double rows_per_second = static_cast<double>(job.batch) / plan.step.seconds;
  plan.tokens_per_second = rows_per_second * static_cast<double>(job.seq);
  plan.share_of_peak = rows_per_second * flops / peak;
  if (!job.steps) return;

  plan.total_seconds = static_cast<double>(*job.steps) * plan.step.seconds;
  double per_hour = 0;
  for (const auto& [node, price] : prices) {
    if (!price) return;
    per_hour += *price;
  }
  plan.cost = per_hour * *plan.total_seconds / seconds_per_hour;
}

double flops_per_row(const Graph& model, const RunPlan& plan) {
  return model_flops(model) / static_cast<double>(plan.micro_batch * plan.strategy.mesh.dp);
}

}  // namespace

Evaluation evaluate(const PlanRequest& request, const Candidate& candidate) {
  Strategy strategy = candidate.strategy;
  strategy.order = to_text(request.fixed.order);
  RunPlan plan{
      .strategy = strategy, .micro_batch = candidate.micro_batch, .order = request.fixed.order};
  const std::vector<std::int64_t>& rows = candidate.seating->replica_rows;
  const bool is_chosen = !candidate.seating->is_uniform || !request.fixed.replica_rows.empty();
  if (is_chosen && std::ranges::min(rows) < std::ranges::max(rows)) plan.replica_rows = rows;
  plan.flags = flags_of(plan, request);

  const Graph model = model_of(request.job, plan);
  const Rehearsal rehearsal = rehearse(lower(model, request.job.optimizer, strategy), strategy);
  const double fullness = measure_memory(plan, request, rehearsal);
  measure_time(plan, request, rehearsal, flops_per_row(model, plan));

  const double per_micro_batch = strategy.offload < Offload::gradients ? 1 : 2;
  const double per_node =
      20 + (0.5 * strategy.mesh.pp) + (per_micro_batch * rehearsed_micro_batches(strategy));
  const double effort = per_node * static_cast<double>(rehearsal.program.graph.nodes.size());
  return {.plan = std::move(plan), .fullness = fullness, .effort = effort};
}

RunPlan with_searched_order(const PlanRequest& request, RunPlan plan) {
  const Strategy strategy = plan.strategy;
  const Graph model = model_of(request.job, plan);
  const Graph lowered = lower(model, request.job.optimizer, strategy);
  const Prices prices = price({.mesh = strategy.mesh, .graph = lowered}, request, plan);

  for (const Schedule& order : search_orders(lowered, prices, strategy)) {
    RunPlan tried = plan;
    const Rehearsal whole{.program = schedule_program(lowered, strategy, order)};
    measure_time(tried, request, whole, flops_per_row(model, plan));
    if (tried.step.seconds >= plan.step.seconds) continue;

    measure_memory(tried, request, whole);
    if (!tried.fits) continue;
    tried.order = order;
    tried.flags = flags_of(tried, request);
    plan = std::move(tried);
  }
  return plan;
}

Prices price(const Program& program, const PlanRequest& request, const RunPlan& plan) {
  const int replicas = plan.strategy.mesh.dp;
  std::vector<double> rows;
  for (int replica = 0; replica < replicas; ++replica) {
    const std::int64_t own = plan.replica_rows.empty()
                                 ? divide_up(request.job.island_rows(), replicas)
                                 : plan.replica_rows[replica];
    rows.push_back(static_cast<double>(std::max<std::int64_t>(own, 1)) /
                   plan.strategy.micro_batches);
  }
  return price(
      program, request.cluster, rows,
      {.offload_target = plan.strategy.offload_target, .islands = request.job.sync.islands});
}

}  // namespace plait
