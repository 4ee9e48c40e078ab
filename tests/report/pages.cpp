#include "report/pages.h"

#include "base/strings.h"
#include "compile/compile.h"
#include "graph/op.h"
#include "models/model.h"
#include "support/configs.h"

namespace plait {

// Every kernel and transfer takes a millisecond, so the tests do not depend on the planner's
// tuning.
void ReportTest::plan_for(const Mesh& mesh) {
  plan = {.strategy = {.mesh = mesh, .micro_batches = 2}, .tokens_per_second = 400, .fits = true};
  const Graph model = build_model(config_of("gpt2"), {.batch = mesh.dp, .seq = 16});
  program = compile(model, {}, plan.strategy);

  Prices prices;
  for (const Node& node : program.graph.nodes) {
    prices.nodes.push_back(node.op->transfer ? NodePrice{.cause = Cause::pp, .link = 1e-3}
                                             : NodePrice{.busy = 1e-3});
  }
  plan.step = simulate(program, prices, &forecast);

  plan.fullest = footprint_of(program, {}, {});
  plan.budget = Bytes{1} << 30;
  plan.peak_bytes.assign(rank_count(mesh), plan.fullest.total());
}

void ReportTest::put_trace(const std::vector<std::string>& events) {
  put("trace.json", text(R"({{"otherData": {{"version": 1, "step": 3}}, "traceEvents": [{}]}})",
                         join(events, ",\n")));
}

}  // namespace plait
