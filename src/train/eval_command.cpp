#include "train/eval_command.h"

#include <iostream>
#include <utility>

#include "base/error.h"
#include "compile/compile.h"
#include "train/evaluation.h"
#include "train/inference_job.h"
#include "train/placement.h"
#include "train/preflight.h"
#include "train/summary.h"

namespace plait {

int eval_command(Job job, const EvalOptions& options, const std::vector<std::string>& arguments) {
  if (!job.eval_data.empty()) job.data = std::exchange(job.eval_data, {});
  require_inputs(job);
  job.no_shuffle = true;
  job.steps = job.epochs = std::nullopt;

  const Path model_folder = prepare_inference(job);
  const Inputs inputs = open_inputs(job, model_folder);
  const Dataset& data = inputs.eval_data ? *inputs.eval_data : inputs.data;
  if (!job.micro_batch) job.micro_batch = default_micro_batch(job);
  const FrozenModel model(job, model_folder, workload_of(job, inputs), compile_scoring);
  if (speaks_for_job())
    std::cerr << text("model   {}\ndata    {}\n", job.adapter.value_or(*job.model),
                      describe_data(data, *job.seq));

  return launch(launch_options(job, arguments), [&](Device& device, Transport& transport) {
    const Identity scored = {{"the data to score", data.corpus().fingerprint()}};
    const Scores scores = evaluate(*model.start(device, transport, scored), data,
                                   share_of_rank(job, model.strategy(), transport.rank()));
    model.review_memory(device, transport);
    if (transport.rank() != 0) return;
    if (job.hold_out && options.run &&
        data_fingerprint(*options.run) != inputs.data.corpus().fingerprint()) {
      warn(
          "the run's data now gives other tokens, so it may have trained on the rows that "
          "--hold-out takes; name others with --data");
    }
    std::cout << (options.as_json
                      ? text(R"({{{}, "labels": {}}})", json_members(scores, ""), scores.labels)
                      : describe(scores))
              << '\n'
              << std::flush;
  });
}

}  // namespace plait
