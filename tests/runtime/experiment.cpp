#include "runtime/experiment.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <random>

#include "comm/threads.h"
#include "compile/compile.h"
#include "runtime/initialize.h"
#include "support/device.h"

namespace plait {
namespace {

struct Token {
  std::int64_t id = 0;
  std::int64_t label = no_label;
  Range document;
};

struct Row {
  std::vector<Token> target;
  std::vector<Token> source;
  std::int64_t noise = 0;
};

std::vector<Token> random_tokens(const Experiment& experiment, std::mt19937_64& random) {
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  const std::int64_t length =
      experiment.shortest_row + below(experiment.longest_row - experiment.shortest_row + 1);
  const std::int64_t cut = below(length);
  const std::int64_t label_chance = below(4);  // in thirds, so some rows have none

  std::vector<Token> tokens;
  tokens.reserve(length);
  for (std::int64_t i = 0; i < length; ++i) {
    tokens.push_back({.id = below(experiment.ids),
                      .label = below(3) < label_chance ? below(experiment.classes) : no_label,
                      .document = i < cut ? Range{0, cut} : Range{cut, length}});
  }
  return tokens;
}

std::vector<Row> random_rows(const Experiment& experiment) {
  std::mt19937_64 random(experiment.seed);
  std::vector<Row> rows(experiment.rows);
  for (Row& row : rows) {
    row = {.target = random_tokens(experiment, random),
           .source = random_tokens(experiment, random),
           .noise = static_cast<std::int64_t>(random())};
  }
  rows[0].target[0].label = 1;
  return rows;
}

// Adds the inputs of the encoder or the decoder, padded to the longest row.
void add_side(MicroBatch& batch, std::span<const Row> rows, std::vector<Token> Row::* side,
              std::int64_t multiple) {
  std::int64_t length = multiple;
  for (const Row& row : rows) length = std::max(length, round_up(std::ssize(row.*side), multiple));

  const auto add = [&](const std::string& name, std::int64_t i,
                       std::initializer_list<std::int64_t> values) {
    HostArray& array = batch[name];
    array.shape = {std::ssize(rows), length};
    if (values.size() == 2) array.shape.push_back(2);
    if (i >= 0) array.values.insert(array.values.end(), values);
  };
  const auto add_token = [&](std::int64_t i, const Token& token, const Range& source) {
    const std::string prefix = side == &Row::source ? "source_" : "";
    add(prefix + "tokens", i, {token.id});
    add(prefix + "spans", i, {token.document.begin, token.document.end});
    if (side == &Row::source) return;
    add("labels", i, {token.label});
    add("positions", i, {i - token.document.begin});
    add("token_types", i, {token.id % 2});
    add("cross_spans", i, {source.begin, source.end});
  };

  add_token(-1, {}, {});  // only the shapes, in case there are no rows
  for (const Row& row : rows) {
    for (std::int64_t i = 0; i < length; ++i) {
      const Token token =
          i < std::ssize(row.*side) ? (row.*side)[i] : Token{.document = {i, i + 1}};
      add_token(i, token,
                (token.document.begin == 0 ? row.source.front() : row.source.back()).document);
    }
  }
}

std::vector<MicroBatch> micro_batches(std::span<const Row> rows, const Strategy& strategy, int dp) {
  const Range own = even_part({.end = std::ssize(rows)}, dp, strategy.mesh.dp);
  std::vector<MicroBatch> batches(strategy.micro_batches);
  for (int i = 0; i < strategy.micro_batches; ++i) {
    const Range part = even_part(own, i, strategy.micro_batches);
    const auto some = rows.subspan(part.begin, part.size());
    add_side(batches[i], some, &Row::target, length_multiple(strategy));
    add_side(batches[i], some, &Row::source, length_multiple(strategy));
    batches[i]["noise"].shape = {part.size()};
    for (const Row& row : some) batches[i]["noise"].values.push_back(row.noise);
  }
  return batches;
}

void load_state(Executor& executor, const Experiment& experiment) {
  // Far from any model's own start, so that biases, norms and attention all matter. Wide layers get
  // smaller weights, or attention saturates and the model amplifies every rounding.
  executor.load("weight", [&](const Slice& slice) {
    Parameter parameter = slice.parameter;
    const auto widest = static_cast<double>(std::ranges::max(parameter.stored_shape));
    parameter.initializer.deviation = std::min(0.3, 1 / std::sqrt(widest));
    initialize(parameter, experiment.seed, slice.begin, slice.values);
  });
  for (const auto& [slot, tensors] : experiment.state) {
    executor.load(slot, [&](const Slice& slice) {
      std::copy_n(&tensors.at(slice.parameter.name)[slice.begin], slice.values.size(),
                  slice.values.begin());
    });
  }
}

// An element that no rank stores stays NaN.
void store_state(Executor& executor, Outcome& outcome) {
  for (const std::string& slot : executor.slots()) {
    executor.store(slot, [&](const Slice& slice) {
      std::vector<float>& tensor = outcome.state[slot][slice.parameter.name];
      tensor.resize(slice.parameter.count(), NAN);
      std::ranges::copy(slice.values, tensor.begin() + slice.begin);
    });
  }
}

}  // namespace

ModelMaker model_from(const std::string& config, double dropout, DType dtype) {
  return [=](std::int64_t batch, std::int64_t seq) {
    return build_model(config, {.dtype = dtype, .batch = batch, .seq = seq, .dropout = dropout});
  };
}

Experiment experiment_on(std::string_view family, const Sizes& sizes, const Strategy& strategy,
                         double dropout, DType dtype) {
  return {.model = model_from(config_of(family, sizes), dropout, dtype),
          .ids = sizes.vocab,
          .classes = family == "roberta" ? 2 : sizes.vocab,
          .strategy = strategy};
}

Program program_for(const Experiment& experiment) {
  const Strategy& strategy = experiment.strategy;
  const int dp = strategy.mesh.dp;
  const Graph model = experiment.model(dp * divide_up(experiment.rows, dp * strategy.micro_batches),
                                       round_up(experiment.longest_row, length_multiple(strategy)));
  return compile(model, experiment.optimizer, strategy);
}

Outcome run(const Experiment& experiment) {
  const Strategy& strategy = experiment.strategy;
  const Program program = program_for(experiment);
  const std::vector<Row> rows = random_rows(experiment);
  std::int64_t labels = 0;
  for (const Row& row : rows) {
    labels += std::ssize(row.target) - std::ranges::count(row.target, no_label, &Token::label);
  }

  ExecutorOptions options{.lazy = experiment.lazy};
  if (strategy.offload_target == OffloadTarget::disk) options.offload_folder = testing::TempDir();

  Outcome outcome;
  std::mutex mutex;
  const DeviceOptions devices = experiment.device_of ? DeviceOptions() : test_device();
  run_on_threads(rank_count(strategy.mesh), devices, [&](Device& device, Transport& transport) {
    Executor executor(program,
                      experiment.device_of ? experiment.device_of(transport.rank()) : device,
                      transport, options);
    load_state(executor, experiment);

    const auto batches =
        micro_batches(rows, strategy, place_of(strategy.mesh, transport.rank()).dp);
    std::vector<StepResult> results;
    for (StepSettings settings : experiment.steps) {
      settings.labels = labels;
      results.push_back(executor.step(batches, settings));
    }

    const std::scoped_lock lock(mutex);
    store_state(executor, outcome);
    for (std::size_t i = 0; i < outcome.steps.size(); ++i) {
      EXPECT_EQ(results[i].applied, outcome.steps[i].applied) << "the ranks disagree";
      if (!results[i].applied) continue;
      EXPECT_EQ(results[i].loss, outcome.steps[i].loss) << "the ranks disagree";
      EXPECT_EQ(results[i].grad_norm, outcome.steps[i].grad_norm) << "the ranks disagree";
    }
    outcome.steps = results;
  });
  return outcome;
}

Experiment on_one_device(Experiment experiment) {
  experiment.strategy = {};
  experiment.lazy = false;
  return experiment;
}

void expect_same(const Outcome& actual, const Outcome& expected) {
  for (std::size_t i = 0; i < expected.steps.size(); ++i) {
    const StepResult& step = expected.steps[i];
    EXPECT_NEAR(actual.steps[i].loss, step.loss, 1e-5 * step.loss);
    EXPECT_NEAR(actual.steps[i].grad_norm, step.grad_norm, 1e-4 * step.grad_norm);
  }

  // Rounding leaves noise even where the true gradient is zero, as in a key's bias.
  double floor = 0;
  for (const auto& [name, gradient] : expected.gradients()) {
    for (const float element : gradient) floor = std::max(floor, 2e-6 * std::abs(element));
  }
  for (const auto& [name, gradient] : expected.gradients()) {
    const float largest =
        std::abs(std::ranges::max(gradient, {}, [](float x) { return std::abs(x); }));
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      ASSERT_NEAR(actual.gradients().at(name)[i], gradient[i], floor + (1e-4 * largest))
          << name << "[" << i << "]";
    }
  }
}

}  // namespace plait
