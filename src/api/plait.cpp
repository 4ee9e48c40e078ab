#include "api/plait.h"

#include <algorithm>

#include "api/model_check.h"
#include "train/data/micro_batch.h"

namespace plait {

ModelDefinition define_model(std::function<Value(const Scope& root)> loss) {
  constexpr double deviation = 0.02;
  return {.writer = [loss = std::move(loss)](const ModelOptions& options) {
    Builder builder;
    try {
      const Value sum = loss(Scope(builder, options).with_deviation(deviation));
      check_dimensions(builder.graph());
      Graph model = builder.finish({{"loss", sum}});
      check_operands(model);
      return model;
    } catch (const RunError& error) {  // in Plait's own models, a misfit is a fault of Plait's
      refuse("the model cannot be built: {}", error.what());
    }
  }};
}

MicroBatch next_token_batch(std::span<const std::vector<std::int32_t>> rows,
                            std::int64_t length_multiple) {
  if (length_multiple < 1) refuse("length_multiple is {}; use 1 or more", length_multiple);

  const ModelFacts facts;
  std::vector<RowInputs> inputs(rows.size());
  std::int64_t longest = 1;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    append_document(inputs[row], {.ids = rows[row]}, facts);
    longest = std::max(longest, std::ssize(rows[row]));
  }

  MicroBatch batch = stack_rows(inputs, facts, longest, length_multiple);
  batch.erase("noise");  // the engine draws it for each step
  return batch;
}

}  // namespace plait
