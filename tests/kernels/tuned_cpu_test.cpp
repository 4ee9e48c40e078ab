// The tuned CPU kernels against the plain ones, at sizes that cross their tiles, chunks and vectors
// and that are large enough to be shared among threads.
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "base/batch.h"
#include "base/error.h"
#include "kernels/cases.h"
#include "kernels/cpu/instruction_sets.h"

namespace plait::harness {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

Arrays run_plain(const Case& test) { return run(*open_reference_device(), test); }

Array with_element(const Array& array, std::size_t index, float value) {
  std::vector<float> values = array.floats();
  values[index] = value;
  return floats(array.dtype, array.dims, values);
}

// Every fifth position has none. The first two are the ends of the vocabulary.
Array some_labels(Maker& make, std::int64_t tokens, std::int64_t words) {
  std::vector<std::int64_t> values = make.random_integers({tokens}, {0, words}).integers();
  for (std::int64_t token = 4; token < tokens; token += 5) values[token] = no_label;
  values[0] = 0;
  values[1] = words - 1;
  return integers({1, tokens}, values);
}

struct Sizes {
  std::int64_t rows, depth, columns;
};

Case matmul_case(Maker& make, Sizes sizes, bool transpose_a, bool transpose_b, bool accumulate) {
  const auto [rows, depth, columns] = sizes;
  return {"matmul",
          {{"depth", 1}, {"transpose_a", transpose_a}, {"transpose_b", transpose_b}},
          {make.random(transpose_a ? Dims{depth, rows} : Dims{rows, depth}),
           make.random(transpose_b ? Dims{columns, depth} : Dims{depth, columns}),
           make.random({columns})},
          {accumulate ? make.result_f32({rows, columns}, true) : make.result({rows, columns})}};
}

Case head_case(Maker& make, std::int64_t tokens, std::int64_t words, bool accumulate) {
  const Dims x{1, tokens, 5};
  const Dims head{words, 5};
  return {.op = "head_loss",
          .inputs = {make.random(x, -1, 1), make.random(head, -1, 1),
                     some_labels(make, tokens, words), scalar(0.37F), make.random({words})},
          .outputs = {make.result_f32({}, accumulate), make.result(x),
                      make.result_f32(head, accumulate), make.result_f32({words}, accumulate)},
          .rounds_inside = true};
}

Cases large_matmul_cases(Maker& make) {
  Cases cases;
  for (const Sizes sizes : {Sizes{4099, 3, 5}, Sizes{5, 4099, 3}, Sizes{3, 5, 4099}}) {
    cases.push_back(matmul_case(make, sizes, false, false, false));
    cases.push_back(matmul_case(make, sizes, false, true, false));
    cases.push_back(matmul_case(make, sizes, true, false, true));
  }
  cases.push_back(matmul_case(make, {131, 135, 139}, true, true, false));

  // Several blocks and slices, with whole patches and every width of a last one.
  cases.push_back(matmul_case(make, {25, 775, 400}, false, false, false));
  cases.push_back(matmul_case(make, {24, 775, 416}, false, true, true));
  cases.push_back(matmul_case(make, {395, 773, 53}, true, false, false));

  // The same where bf16 is summed in pairs, in one block and in two.
  cases.push_back(matmul_case(make, {25, 70, 400}, false, false, false));
  cases.push_back(matmul_case(make, {17, 1558, 85}, false, true, false));
  cases.push_back(matmul_case(make, {27, 1538, 64}, true, true, true));
  for (std::size_t i = cases.size() - 6, end = cases.size(); i < end; ++i) {
    Case without_bias = cases[i];
    without_bias.inputs.pop_back();
    cases.push_back(std::move(without_bias));
  }
  return cases;
}

Cases large_row_cases(Maker& make) {
  constexpr std::int64_t tokens = 35;
  constexpr std::int64_t width = 1061;
  const Dims rows{1, tokens};
  const Dims dims{1, tokens, width};
  const Array x = make.random(dims, -3, 5);
  const Array other = make.random(dims);
  const Array w = make.random({width});
  const Array y = make.result(dims);
  const Array by_row = make.result_f32(rows);
  const Array by_column = make.result_f32({width}, true);

  const Case layer{"layer_norm", {{"eps", 1e-5}}, {x, w, w}, {y, by_row, by_row}};
  const Case rms{"rms_norm", {{"eps", 1e-5}}, {x, w}, {y, by_row}};
  const Case lse{"log_sum_exp", {}, {x}, {make.result_f32({1, 1, tokens})}};
  const Arrays statistics = run_plain(layer);
  const Array ids = make.random_integers(rows, {0, 23});
  const Dims table{Dim(23, {{2, 21}}), width};
  const Dims heads{1, tokens, 13, 38};

  return {
      layer,
      rms,
      lse,
      {"layer_norm_grad",
       {},
       {other, x, w, statistics[1], statistics[2]},
       {y, by_column, by_column}},
      {"rms_norm_grad", {}, {other, x, w, run_plain(rms)[1]}, {y, by_column}},
      {"cross_entropy",
       {},
       {x, run_plain(lse)[0], some_labels(make, tokens, width), scalar(3)},
       {make.result_f32({}), y}},
      {"copy", {}, {x}, {make.result_f32(dims, true)}},
      {"add", {}, {x, w}, {y}},
      {"add", {}, {x, other}, {y}},
      {"sum", {}, {x}, {by_column}},
      {"scale", {{"factor", 0.3}}, {x}, {y}},
      {"stack", {{"dim", 2}}, {x, other}, {make.result({1, tokens, 2, width})}},
      {"activate", {{"kind", std::string("gelu")}}, {x}, {y}},
      {"gate_grad", {{"kind", std::string("silu")}}, {other, x, other}, {y, y}},
      {"dropout", {{"rate", 0.1}, {"salt", 7}}, {x, make.noise(1)}, {y}},
      {"embedding", {{"padding_row", -1}}, {ids, make.random(table)}, {y}},
      {"embedding_grad", {{"padding_row", 5}}, {ids, x}, {make.result_f32(table)}},
      {"rope",
       {{"frequencies", std::vector(19, 0.31)}, {"scale", 1.0}},
       {make.random(heads), ids},
       {make.result(heads)}},
      {"total", {{"squared", true}}, {make.random_f32(dims)}, {make.result_f32({})}},
      {"adamw",
       {{"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}, {"weight_decay", 0.1}},
       {make.random_f32(dims), scalar(0.5F), scalar(0.1F), scalar(3)},
       {make.random_f32(dims), make.random_f32(dims), make.random_f32(dims, 0, 1)}},
  };
}

Cases large_attention_cases(Maker& make) {
  const std::vector<AttentionSetup> setups{
      {.documents = {{70, 1, 90}, {161}}, .heads = 2, .kv_heads = 2, .head_dim = 40, .rate = 0.2},
      {.documents = {{200}}, .heads = 4, .kv_heads = 2, .window = 37},
      {.documents = {{97, 3}}, .heads = 2, .kv_heads = 1, .causal = false, .buckets = 8},

      // Each of three threads takes all the readers of two KV heads.
      {.documents = {{41, 9}, {50}}, .heads = 6, .kv_heads = 3, .rate = 0.2, .buckets = 8},

      // As many heads as KV heads, which all read the first.
      {.documents = {{50}}, .heads = Dim(6, {{1, 3}}), .kv_heads = 2},

      // Rows of the batch that follow each other on one KV head, and a depth of several slices.
      {.documents = {{35}, {2, 33}}, .heads = 2, .kv_heads = 1, .head_dim = 267},

      // Several stretches of keys.
      {.documents = {{290, 13}}, .heads = 1, .kv_heads = 1, .rate = 0.2},
      {.documents = {{300}}, .heads = 1, .kv_heads = 1, .causal = false, .buckets = 8},

      // The first block of queries sees no key at all.
      {.documents = {{160}},
       .queries = Ranges{{0, 40}, {120, 160}},
       .keys = Ranges{{40, 70}, {90, 120}},
       .rate = 0.2},
  };

  Cases cases;
  for (const AttentionSetup& setup : setups) {
    const Case forward = attention_case(make, setup);
    cases.push_back(forward);
    cases.push_back(attention_grad_case(make, forward, run_plain(forward)));
  }
  return cases;
}

Cases large_head_cases(Maker& make) {
  return {head_case(make, 45, 4133, false), head_case(make, 1301, 19, true)};
}

void expect_identical(const Arrays& first, const Arrays& second) {
  for (std::size_t i = 0; i < first.size(); ++i) {
    EXPECT_TRUE(first[i].bytes == second[i].bytes) << "output " << i << " differs between runs";
  }
}

// A newer set has a lower bit.
void use_sets_up_to(std::int64_t newest) {
  hwy::GetChosenTarget().Update(hwy::SupportedTargets() & ~(newest - 1));
}

#ifndef HWY_HEADER_ONLY
TEST(InstructionSets, AreThoseThatHighwaysLibraryFinds) {
  constexpr std::int64_t compiled = HWY_AVX3_ZEN4 | HWY_AVX3 | HWY_AVX2 | HWY_SSE2;
  EXPECT_EQ(cpu::instruction_sets() & compiled, hwy::SupportedTargets() & compiled);
}
#endif

class ChoosesInstructionSets : public testing::Test {
 protected:
  ~ChoosesInstructionSets() override { hwy::GetChosenTarget().DeInit(); }
};

class TunedCpu : public ChoosesInstructionSets, public testing::WithParamInterface<DType> {
 protected:
  void check(Cases (*make_cases)(Maker&)) {
    for (const Case& test : make_cases(make)) {
      const Arrays expected = run_plain(test);
      expect_close(test, run(*one_thread, test), expected);

      const Arrays shared = run(*three_threads, test);
      expect_close(test, shared, expected);
      expect_identical(shared, run(*three_threads, test));
    }
  }

  Maker make{GetParam()};
  std::unique_ptr<Device> one_thread = open_device({.threads = 1});
  std::unique_ptr<Device> three_threads = open_device({.threads = 3});
};

TEST_P(TunedCpu, MatmulCrossesTiles) { check(large_matmul_cases); }
TEST_P(TunedCpu, RowKernelsCrossVectorsAndThreads) { check(large_row_cases); }
TEST_P(TunedCpu, AttentionCrossesBlocks) { check(large_attention_cases); }
TEST_P(TunedCpu, HeadLossCrossesBlocksAndChunks) { check(large_head_cases); }

TEST_P(TunedCpu, OlderInstructionSetsAgree) {
  for (const std::int64_t newest : {HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
    use_sets_up_to(newest);
    SCOPED_TRACE(describe_kernels());
    for (const auto make_cases :
         {elementwise_cases, layer_cases, loss_cases, large_matmul_cases, large_attention_cases}) {
      for (const Case& test : make_cases(make)) expect_matches_plain(*one_thread, test);
    }
  }
}

TEST(TunedCpuMatmul, DoesNotDependOnTheThreads) {
  Maker make(DType::fp32);
  for (const Case& test : large_matmul_cases(make)) {
    expect_identical(run(*open_device({.threads = 1}), test),
                     run(*open_device({.threads = 3}), test));
  }
}

TEST_P(TunedCpu, RopeFollowsEachChangeOfPositionsOrFrequencies) {
  const auto rotate = [&](const std::vector<std::int64_t>& positions, double frequency) {
    const Dims dims{1, std::ssize(positions), 2, 6};
    expect_matches_plain(*one_thread, {"rope",
                                       {{"frequencies", std::vector(3, frequency)}, {"scale", 1.0}},
                                       {make.random(dims), integers({1, dims[1]}, positions)},
                                       {make.result(dims)}});
  };
  rotate({0, 1, 2}, 0.31);
  rotate({0, 1, 2}, 0.31);
  rotate({0, 1, 7}, 0.31);
  rotate({0, 1, 7}, 0.5);
  rotate({0, 1}, 0.5);
}

TEST_P(TunedCpu, ActivationsHoldAtTheExtremes) {
  const Array x = floats(GetParam(), {9}, {-6e4F, -100, -20, -1e-3F, 0, 1e-3F, 20, 100, 6e4F});
  const Array ones = floats(GetParam(), {9}, std::vector<float>(9, 1));
  for (const std::string kind : {"gelu", "gelu_tanh", "relu", "silu", "tanh"}) {
    expect_matches_plain(*one_thread, {"activate", {{"kind", kind}}, {x}, {make.result({9})}});
    expect_matches_plain(*one_thread,
                         {"activate_grad", {{"kind", kind}}, {ones, x}, {make.result({9})}});
  }
}

TEST_P(TunedCpu, WhatIsNotFiniteStaysSo) {
  const auto is_finite = [](const Array& array) {
    return std::ranges::all_of(array.floats(), [](float x) { return std::isfinite(x); });
  };

  Cases cases = large_row_cases(make);
  cases.push_back(head_case(make, 9, 37, false));
  cases.push_back(matmul_case(make, {3, 5, 7}, false, false, false));
  cases.push_back(large_attention_cases(make)[0]);
  cases.push_back(large_attention_cases(make)[1]);
  for (const std::string kind : {"gelu_tanh", "relu", "tanh"}) {
    cases.push_back({"activate", {{"kind", kind}}, {make.random({5})}, {make.result({5})}});
  }

  for (Case test : cases) {
    if (test.inputs[0].dtype == DType::int64) continue;
    for (const float poison : {not_a_number, infinity}) {
      test.inputs[0] = with_element(test.inputs[0], 1, poison);
      const bool expected = std::ranges::all_of(run_plain(test), is_finite);
      for (const std::int64_t newest : {HWY_AVX3_ZEN4, HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
        use_sets_up_to(newest);
        EXPECT_EQ(std::ranges::all_of(run(*one_thread, test), is_finite), expected)
            << poison << " in " << describe(test) << " with " << describe_kernels();
      }
    }
  }
}

TEST_P(TunedCpu, ARepeatedCallTakesNoPageFaults) {
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };

  // The second gradient of attention borrows memory for each reader of a KV head.
  const Cases attention = large_attention_cases(make);
  for (const Case& test : {head_case(make, 45, 4133, false), attention[3], attention[9],
                           matmul_case(make, {131, 135, 139}, true, false, true)}) {
    run(*one_thread, test, [&](std::string_view /*op*/, const Call& call) {
      // The first round lets the workspace grow, and touches its pages.
      constexpr int calls = 16;
      for (int i = 0; i < calls; ++i) one_thread->run(test.op, call);

      const auto before = faults();
      for (int i = 0; i < calls; ++i) one_thread->run(test.op, call);
      EXPECT_LT(faults() - before, 8) << describe(test);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Types, TunedCpu, testing::Values(DType::fp32, DType::bf16, DType::fp16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

// One fp32 sum in each of 16 lanes would be off by more than 1e-4.
TEST(TunedCpuTotal, StaysAccurateOverMillionsOfElements) {
  constexpr std::int64_t count = 2'000'003;
  Maker make(DType::fp32);
  const Array x = floats(DType::fp32, {count}, std::vector<float>(count, 0.1F));
  const Arrays total = run(*open_device({}), {"total", {}, {x}, {make.result_f32({})}});
  EXPECT_NEAR(total[0].floats()[0] / (0.1 * count), 1, 5e-6);
}

using TunedCpuExponential = ChoosesInstructionSets;

// Each result is measured against itself, so the tiny ones count too. The error may grow with `x`,
// as that of the input's own rounding does.
TEST_F(TunedCpuExponential, HasASmallRelativeErrorOverItsRange) {
  constexpr std::int64_t count = 16'001;
  std::vector<float> inputs(count);
  for (std::int64_t i = 0; i < count; ++i) inputs[i] = (static_cast<float>(i) * 0.01F) - 80.003F;
  const Case silu{"activate",
                  {{"kind", std::string("silu")}},
                  {floats(DType::fp32, {count}, inputs)},
                  {Maker(DType::fp32).result({count})}};

  for (const std::int64_t newest : {HWY_AVX3_ZEN4, HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
    use_sets_up_to(newest);
    const std::vector<float> outputs = run(*open_device({}), silu)[0].floats();
    for (std::int64_t i = 0; i < count; ++i) {
      const double x = inputs[i];
      const double allowed = (3 + std::abs(x)) * std::numeric_limits<float>::epsilon();
      ASSERT_NEAR(outputs[i] * (1 + std::exp(-x)) / x, 1, allowed)
          << "at " << x << " with " << describe_kernels();
    }
  }
}

TEST(TunedCpuHeadLoss, FailsOnALabelOutsideTheVocabulary) {
  Maker make(DType::fp32);
  Case test = head_case(make, 2, 7, false);
  test.inputs[2] = integers({1, 2}, {3, 7});
  EXPECT_THROW(run(*open_device({}), test), RunError);
}

}  // namespace
}  // namespace plait::harness
