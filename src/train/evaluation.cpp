#include "train/evaluation.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "train/wording.h"

namespace plait {

Scores evaluate(Executor& executor, const Dataset& data, const ReplicaShare& share) {
  Score total;
  std::int64_t labels = 0;
  for (std::int64_t step = 1; step <= data.steps_per_epoch(); ++step) {
    const StepData rows = data.step(step, share);
    const Score score = executor.score(rows.micro_batches);
    total.loss += score.loss;
    if (score.hits) total.hits = total.hits.value_or(0) + *score.hits;
    labels += rows.labels;
  }

  const auto count = static_cast<double>(std::max<std::int64_t>(labels, 1));
  Scores scores{.loss = total.loss / count, .labels = labels};
  if (data.corpus().facts.task == Task::classification && total.hits) {
    scores.accuracy = *total.hits / count;
  }
  return scores;
}

std::string json_members(const Scores& scores, std::string_view prefix) {
  return text(R"("{0}loss": {1}, "{0}{2}": {3})", prefix, json_number(scores.loss),
              scores.accuracy ? "accuracy" : "perplexity",
              json_number(scores.accuracy.value_or(std::exp(scores.loss))));
}

std::string describe(const Scores& scores) {
  if (scores.accuracy) {
    return text("loss {:.4f}, accuracy {:.2f}% on {}", scores.loss, 100 * *scores.accuracy,
                counted(scores.labels, "row"));
  }
  return text("loss {:.4f}, perplexity {:.3f} on {}", scores.loss, std::exp(scores.loss),
              counted(scores.labels, "token"));
}

}  // namespace plait
