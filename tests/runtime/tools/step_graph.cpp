// Takes one step of SGD, at a rate of 1, with a graph that is given as text. Reads a JSON request
// from stdin, and prints the loss, the new weights, and the most of each that any rank holds.
#include <algorithm>
#include <iostream>
#include <mutex>

#include "comm/threads.h"
#include "compile/compile.h"
#include "io/json.h"
#include "models/imported.h"
#include "runtime/executor.h"
#include "support/device.h"

namespace plait {
namespace {

Strategy strategy_in(const Json& layout) {
  return {.mesh = {.pp = layout.value("pp", 1),
                   .dp = layout.value("dp", 1),
                   .tp = layout.value("tp", 1)},
          .micro_batches = layout.value("micro_batches", 1),
          .schedule = layout.value("zero_bubble", false) ? ScheduleKind::zero_bubble
                                                         : ScheduleKind::one_f_one_b,
          .zero = layout.value("zero", 0),
          .recompute = static_cast<Recompute>(layout.value("recompute", 0)),
          .tiles = layout.value("tiles", 1)};
}

std::vector<MicroBatch> micro_batches_in(const Json& replica) {
  std::vector<MicroBatch> batches;
  for (const Json& inputs : replica) {
    MicroBatch& batch = batches.emplace_back();
    for (const auto& [name, array] : inputs.items()) {
      batch[name] = {.shape = array["shape"], .values = array["values"], .reals = array["reals"]};
    }
  }
  return batches;
}

Json step(const Json& request) {
  const Json& layout = request["layout"];
  const Strategy strategy = strategy_in(layout);
  ModelOptions options{.dtype = parse_dtype(layout.value("dtype", "fp32")).value(),
                       .batch = request["rows"]};
  options.training.sync_batch_norm = layout.value("sync_batch_norm", false);
  if (layout.contains("dropout")) options.dropout = layout["dropout"];
  const Program program = compile(imported_graph(request["graph"].get<std::string>(), options),
                                  {.kind = OptimizerKind::sgd, .clip = 0}, strategy);

  std::map<std::string, std::vector<float>> before = request["weights"];
  auto after = before;
  std::map<std::string, std::int64_t> most_held;
  double loss = 0;
  std::mutex mutex;
  run_on_threads(
      rank_count(strategy.mesh), test_device(), [&](Device& device, Transport& transport) {
        Executor executor(program, device, transport, {.lazy = true});
        std::map<std::string, std::int64_t> held;
        executor.load("weight", [&](const Slice& slice) {
          std::copy_n(&before.at(slice.parameter.name)[slice.begin], slice.values.size(),
                      slice.values.begin());
          held[slice.parameter.name] += std::ssize(slice.values);
        });
        const Json& replica = request["replicas"][place_of(strategy.mesh, transport.rank()).dp];
        const StepResult result =
            executor.step(micro_batches_in(replica), {.rate = 1, .labels = request["labels"]});

        const std::scoped_lock lock(mutex);
        loss = result.loss;
        for (const auto& [name, count] : held) most_held[name] = std::max(most_held[name], count);
        executor.store("weight", [&](const Slice& slice) {
          std::ranges::copy(slice.values, &after.at(slice.parameter.name)[slice.begin]);
        });
      });
  return {{"loss", loss}, {"weights", after}, {"held", most_held}};
}

}  // namespace
}  // namespace plait

// A line for each request, so that one process serves all the tests.
int main() {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << plait::step(plait::Json::parse(line));
    } catch (const std::exception& error) {
      std::cout << plait::Json{{"error", error.what()}};
    }
    std::cout << '\n' << std::flush;
  }
}
