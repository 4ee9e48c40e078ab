// An engine's loss on data that it does not learn from.
#include <algorithm>
#include <limits>

#include "api/engine_state.h"
#include "base/error.h"
#include "base/random.h"
#include "compile/compile.h"
#include "graph/op.h"
#include "train/placement.h"
#include "train/wording.h"

namespace plait {

void Engine::State::prepare_evaluation(const ModelDefinition& definition,
                                       std::optional<double> dropout) {
  Job own = job;
  own.dropout = dropout;
  const Workload work{.config = definition.config, .writer = definition.writer, .rows = job.batch};
  const Graph graph = model_of(own, work, compiled.strategy, /*trains=*/true);

  CompiledJob both = compiled;
  both.adds_scoring_late = true;
  try {
    add_scoring(both, graph);
    weigh(both, job, work);
  } catch (const InputError& error) {
    refuse("the model cannot be evaluated in place: {}; evaluate a copy that has its weights",
           error.what());
  }
  if (const Bytes peak = std::ranges::max(both.peaks); job.memory && peak > job.memory) {
    refuse("evaluation takes {} on a rank, which is more than 'memory'; raise that",
           readable_size(peak));
  }

  ranks->run([&](LocalRank& rank) { rank.executor->set_scoring(*both.scoring); });

  // Rows beyond a step's are taken in turns, unless that would change the loss.
  const std::int64_t rows =
      mixes_rows(graph) ? job.batch : std::numeric_limits<std::int64_t>::max();
  evaluation_form.emplace(graph, rows, length_multiple(compiled.strategy));
}

void Engine::evaluate_as(const ModelDefinition& model) {
  state_->ranks->require_all_at("evaluate_as");
  state_->prepare_evaluation(model, std::nullopt);
}

Evaluation Engine::evaluate(MicroBatch batch, const EvaluationOptions& options) {
  State& state = *state_;
  state.begin_on("an evaluation", batch, {.count = options.count, .rows = options.rows});
  if (!state.evaluation_form) state.prepare_evaluation(state.model, /*dropout=*/0);
  const BatchForm& form = *state.evaluation_form;
  const std::int64_t rows = form.check(batch, options.rows);
  form.check_shares(rows, share_of_rank(job(), state.compiled.strategy, 0));
  const std::int64_t count = count_of(batch, rows, options.count);

  // Each batch gets noise of its own, and the same after a resume as in an unbroken run.
  const std::uint64_t seed = random_word(job().seed, state.evaluations_since_step++);
  batch.try_emplace("noise", noise_for(rows, seed, steps()));

  double sum = 0;
  state.ranks->run([&](LocalRank& rank) {
    const ReplicaShare share = share_of_rank(job(), state.compiled.strategy, rank.transport.rank());
    for (std::int64_t begin = 0; begin < rows; begin += job().batch) {
      const Range part{.begin = begin, .end = std::min(rows, begin + job().batch)};
      const double loss = rank.executor->score(form.split(batch, part, share)).loss;
      if (rank.leads() || state.ranks->count() == 1) sum += loss;
    }
  });
  return {.loss = sum / static_cast<double>(std::max<std::int64_t>(count, 1)), .count = count};
}

}  // namespace plait
