#include "plan/advice.h"

#include <functional>
#include <vector>

#include "base/error.h"
#include "base/range.h"
#include "base/strings.h"
#include "plan/catalogue.h"
#include "plan/flags.h"
#include "plan/search.h"

namespace plait {
namespace {

struct Remedy {
  std::string words;
  PlanRequest request;
};

class Remedies {
 public:
  explicit Remedies(PlanRequest request) : request_(std::move(request)) {
    request_.finalists = 1;
    request_.fixed.search_order = false;
  }

  // The flags and the budget cost nothing to change, and hardware does. A shorter row changes the
  // result, so it comes last.
  std::vector<Remedy> list(const RunPlan& nearest) {
    free_each_flag();
    raise_budget(nearest);
    add_devices(2);
    add("offload to a disk with --offload nvme", [](PlanRequest& request) {
      request.fixed.offload.reset();
      request.fixed.offload_target = OffloadTarget::disk;
    });
    for (int factor = 4; factor <= 256; factor *= 2) add_devices(factor);
    for (std::int64_t seq = request_.job.seq / 2; seq >= 128; seq /= 2) {
      add(text("use --seq {}, which changes the result", seq),
          [&](PlanRequest& request) { request.job.seq = seq; });
    }
    return std::move(remedies_);
  }

 private:
  void add(std::string words, const std::function<void(PlanRequest&)>& change) {
    change(remedies_.emplace_back(std::move(words), request_).request);
  }

  void free_each_flag() {
    const auto free = [&](std::string_view name, auto flag) {
      if (!(request_.fixed.*flag)) return;
      add(text("leave out --{}", name),
          [&](PlanRequest& request) { (request.fixed.*flag).reset(); });
    };
    free("micro-batch", &FixedFlags::micro_batch);
    free("recompute-layers", &FixedFlags::recompute_layers);
    free("recompute", &FixedFlags::recompute);
    free("shard-group", &FixedFlags::shard_group);
    free("gather", &FixedFlags::keeps_gathers);
    free("zero", &FixedFlags::zero);
    free("schedule", &FixedFlags::schedule);
    free("virtual-stages", &FixedFlags::virtual_stages);
    free("stage-layers", &FixedFlags::stage_layers);
    free("tile", &FixedFlags::tiles);
    free("dp", &FixedFlags::dp);
    free("tp", &FixedFlags::tp);
    free("cp", &FixedFlags::cp);
    free("pp", &FixedFlags::pp);
    free(request_.fixed.offload_target ? "offload-depth" : "offload", &FixedFlags::offload);
    if (remedies_.size() > 1) {
      add("leave out the layout flags", [](PlanRequest& request) {
        request.fixed = {.offload_target = request.fixed.offload_target};
      });
    }
  }

  void raise_budget(const RunPlan& nearest) {
    if (!request_.memory || nearest.fullest.total() <= *request_.memory) return;
    constexpr Bytes mebibyte = gibibyte / 1024;
    const Bytes mebibytes = divide_up(nearest.fullest.total(), mebibyte);
    add(text("raise the budget to --memory {}MiB", mebibytes),
        [&](PlanRequest& request) { request.memory = mebibytes * mebibyte; });
  }

  // Fills a lone node up to eight GPUs, and then adds nodes.
  void add_devices(int factor) {
    const int devices = factor * device_count(request_.cluster);
    if (devices > 2048 || is_cpu(request_.cluster)) return;

    add(text("use {} such devices", devices), [&](PlanRequest& request) {
      Cluster& cluster = request.cluster;
      Machine& first = cluster.machines[0];
      while (device_count(cluster) < devices) {
        if (device_count(cluster) == std::ssize(first.devices) && first.devices.size() <= 4) {
          const std::vector<Processor> more = first.devices;
          first.devices.insert(first.devices.end(), more.begin(), more.end());
          first.memory *= 2;
        } else {
          for (Machine& machine : cluster.machines) machine.count *= 2;
        }
      }
      if (cluster.network.rate == 0) cluster.network = usual_link(LinkKind::ethernet);
    });
  }

  PlanRequest request_;
  std::vector<Remedy> remedies_;
};

}  // namespace

std::string advise(const PlanRequest& request, const RunPlan& nearest) {
  std::vector<std::string> ways;
  for (const auto& [words, changed] : Remedies(request).list(nearest)) {
    try {
      // `first_fit` skips what looks hopeless, but a larger budget was chosen to fit some plan.
      const bool has_more_memory = changed.memory != request.memory;
      std::optional<RunPlan> plan = first_fit(changed);
      if (!plan && has_more_memory) plan = search(changed).plans.front();
      if (!plan || !plan->fits) continue;
      ways.push_back(text("{}, and then {} fits", words, short_flags(*plan)));
      if (!has_more_memory) break;  // a larger budget may be what the user lacks
    } catch (const InputError&) {
      continue;  // the change contradicts a flag that remains
    }
  }
  if (!ways.empty()) return join(ways, "; or ");
  return "no single change is enough; use devices with more memory, or a smaller model";
}

}  // namespace plait
