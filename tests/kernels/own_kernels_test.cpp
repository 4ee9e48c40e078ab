// Plait's own GPU kernels, with their bodies run on the CPU, and the trials that guard them. Only
// cuda/launch.cu is left out; PLAIT_TEST_DEVICE=cuda runs that.
#include <gmock/gmock.h>

#include <algorithm>
#include <barrier>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "kernels/cases.h"
#include "kernels/cuda/runner.h"

namespace plait::harness {
namespace {

using fused::Body;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Meeting {
  int own;
  std::vector<float>& numbers;  // one for each member
  std::barrier<>& meeting;

  [[nodiscard]] int member() const { return own; }
  [[nodiscard]] int size() const { return static_cast<int>(numbers.size()); }
  [[nodiscard]] float sum(float number) const { return combine(number, std::plus()); }
  [[nodiscard]] float max(float number) const { return combine(number, std::ranges::max); }

  [[nodiscard]] float combine(float number, auto join) const {
    numbers[own] = number;
    meeting.arrive_and_wait();
    float result = numbers[0];
    for (int other = 1; other < size(); ++other) result = join(result, numbers[other]);
    meeting.arrive_and_wait();
    return result;
  }
};

template <typename Spot>
struct ThreadCrew : Meeting {
  using At = Spot;
};

void on_threads(int count, const std::function<void(const Meeting&)>& work) {
  std::vector<float> numbers(count);
  std::barrier meeting(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int member = 0; member < count; ++member) {
    threads.emplace_back(work, Meeting{member, numbers, meeting});
  }
}

// Goes backwards, as a GPU may. Threads meet slowly, so only a few rows get a crew of several.
template <typename At, typename T>
void launch_on_host(const T& body) {
  if constexpr (fused::RowBody<T>) {
    on_threads(body.rows <= 14 ? 3 : 1, [&](const Meeting& crew) {
      for (std::int64_t row = body.rows - 1; row >= 0; --row) body(row, ThreadCrew<At>{crew});
    });
  } else {
    for (std::int64_t item = fused::item_count<At>(body) - 1; item >= 0; --item) {
      fused::do_item<At>(body, item);
    }
  }
}

class OwnKernels : public testing::TestWithParam<DType> {
 protected:
  void expect_matches_plain(const Case& test) {
    expect_close(test, run(*cpu, test, std::bind_front(&fused::Runner::run, &runner)),
                 plain_results(test, /*for_gpu=*/true));
  }

  Case gate_case() {
    return {"gate",
            {{"kind", std::string("silu")}},
            {make.random({41}), make.random({41})},
            {make.result({41})}};
  }

  // Where the norm's output is, counted in rows from the second term's start.
  void check_add_and_norm(const std::string& op, std::int64_t offset) {
    const Dims dims{5, 37};
    Case both{op,
              {{"eps", 1e-2}},
              {make.random(dims), make.random({37}), make.random({37}), make.random(dims)},
              {make.result(dims), make.result_f32({5}), make.result_f32({5}), make.result(dims),
               make.random({10, 37})}};
    both.rounds_inside = true;

    const auto steps = [&](const Call& call) -> std::vector<fused::HeldCall> {
      const auto& [attributes, in, out] = call;
      Tensor second = in[3];
      Tensor y = out[0];
      second.data = out[4].data;
      y.data = out[4].data + (offset * 37 * size_of(y.dtype));
      return {{"add", attributes, {in[0], second}, {out[3]}},
              op == "rms_norm"
                  ? fused::HeldCall{op, attributes, {out[3], in[1]}, {y, out[2]}}
                  : fused::HeldCall{op, attributes, {out[3], in[1], in[2]}, {y, out[1], out[2]}}};
    };
    const auto together = [&](std::string_view, const Call& call) {
      runner.run_stretch(steps(call));
    };
    const auto apart = [&](std::string_view, const Call& call) {
      for (const fused::HeldCall& step : steps(call)) cpu->run(step.op, step.call());
    };
    expect_close(both, run(*cpu, both, together), run(*cpu, both, apart));
  }

  Maker make{GetParam()};
  std::unique_ptr<Device> cpu = open_reference_device();

  std::function<void(Body&)> meddle = [](Body& /*body*/) {};
  std::map<std::size_t, int> launches;  // by the kind of body
  std::vector<std::string> warnings;
  fused::Runner runner{at::kCPU,
                       {},
                       [this](Body body, fused::Format format) {
                         ++launches[body.index()];
                         meddle(body);
                         fused::with_spot(format, [&]<typename At>(At /*first*/) {
                           std::visit([](const auto& chosen) { launch_on_host<At>(chosen); }, body);
                         });
                       },
                       [this](const std::string& words) { warnings.push_back(words); }};
};

TEST_P(OwnKernels, MatchPlainKernels) {
  for (const auto make_cases :
       {elementwise_cases, layer_cases, attention_cases, loss_cases, optimizer_cases}) {
    for (const Case& test : make_cases(make)) expect_matches_plain(test);
  }
  EXPECT_THAT(warnings, IsEmpty());
  EXPECT_EQ(launches.size(), std::variant_size_v<Body>);
}

TEST_P(OwnKernels, RoundMomentsAsThePlainKernelDoes) {
  Maker narrow(DType::bf16);
  const Dims dims{1001};
  const Case test{"adamw",
                  {{"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}, {"weight_decay", 0.1}},
                  {make.random_f32(dims), scalar(0.5F), scalar(0.1F), scalar(3)},
                  {make.random_f32(dims), narrow.random(dims), narrow.random(dims, 0, 1)}};
  const Arrays own = run(*cpu, test, std::bind_front(&fused::Runner::run, &runner));
  const Arrays plain = run(*cpu, test);
  EXPECT_THAT(warnings, IsEmpty());

  // Other noise would send a third of them the other way.
  const std::vector<float> actual = own[1].floats();
  const std::vector<float> expected = plain[1].floats();
  int differing = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) differing += actual[i] != expected[i] ? 1 : 0;
  EXPECT_LT(differing, 5);
}

TEST_P(OwnKernels, JoinAnAddAndANormUnlessTheirMemoryOverlaps) {
  bool has_joined = false;
  meddle = [&](Body& body) { has_joined = static_cast<bool>(std::get<fused::Norm>(body).first); };
  for (const std::string op : {"layer_norm", "rms_norm"}) {
    for (const std::int64_t offset : {5, 0, 2}) {
      check_add_and_norm(op, offset);
      EXPECT_EQ(has_joined, offset != 2) << op << " at " << offset;
    }
  }
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_P(OwnKernels, TheFirstCallRoundsAsLaterOnesDo) {
  const Case test = gate_case();
  const Launch launch = std::bind_front(&fused::Runner::run, &runner);
  const Arrays first = run(*cpu, test, launch);
  EXPECT_TRUE(first[0].bytes == run(*cpu, test, launch)[0].bytes);
}

TEST_P(OwnKernels, AStretchIsSteadyOnlyOnceItsKernelsHavePassed) {
  std::vector<bool> steady;
  const auto twice = [&](std::string_view op, const Call& call) {
    const fused::HeldCall held{std::string(op), call.attributes, call.inputs, call.outputs};
    for (int turn = 0; turn < 2; ++turn) steady.push_back(runner.run_stretch({&held, 1}));
  };
  Case test = gate_case();
  run(*cpu, test, twice);

  meddle = [](Body& body) { --std::get<fused::Gate>(body).count; };
  test.attributes = {{"kind", std::string("tanh")}};
  run(*cpu, test, twice);
  EXPECT_THAT(steady, ElementsAre(false, true, false, false));
}

TEST_P(OwnKernels, AWrongOneFallsBackWithOneWarning) {
  meddle = [](Body& body) { --std::get<fused::Gate>(body).count; };
  for (int call = 0; call < 3; ++call) expect_matches_plain(gate_case());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("gate with silu")));
  EXPECT_EQ(launches.begin()->second, 1);
}

TEST_P(OwnKernels, AWrongOneSpoilsNothingThatItWorksOnInPlace) {
  meddle = [](Body& body) {
    if (auto* rope = std::get_if<fused::Rope>(&body)) rope->sine_scale *= -1;
    if (auto* adamw = std::get_if<fused::AdamW>(&body)) adamw->beta2.kept = 0.9F;
    if (auto* loss = std::get_if<fused::CrossEntropy>(&body)) ++loss->first_word;
  };
  for (const auto make_cases : {layer_cases, optimizer_cases, loss_cases}) {
    Cases cases = make_cases(make);
    std::ranges::stable_partition(cases, &Case::in_place);
    for (const Case& test : cases) {
      if (test.op == "rope" || test.op == "adamw" || test.op == "head_loss") {
        expect_matches_plain(test);
      }
    }
  }
  EXPECT_THAT(warnings,
              ElementsAre(HasSubstr("rope"), HasSubstr("adamw"), HasSubstr("the loss of")));
}

TEST_P(OwnKernels, SamplesShowTheFaultsOfAttentionAndEmbeddings) {
  meddle = [](Body& body) {
    if (auto* forward = std::get_if<fused::Probabilities>(&body)) ++forward->scoring.salt;
    if (auto* backward = std::get_if<fused::ScoreGradients>(&body)) backward->dbias = nullptr;
    if (auto* sums = std::get_if<fused::AddRuns>(&body)) --sums->runs.end_id;
  };
  for (const auto make_cases : {attention_cases, layer_cases}) {
    for (const Case& test : make_cases(make)) expect_matches_plain(test);
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("attention from"), HasSubstr("attention_grad"),
                                    HasSubstr("embedding_grad")));
}

TEST_P(OwnKernels, OneThatCannotStartFallsBack) {
  meddle = [](Body& /*body*/) { fail("no kernel image is available"); };
  expect_matches_plain(gate_case());

  meddle = [](Body& /*body*/) { TORCH_CHECK(false, "cuBLAS has no such product"); };
  expect_matches_plain(attention_case(make, {.documents = {{5}}}));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("no kernel image"), HasSubstr("no such product")));
}

TEST_P(OwnKernels, AreNotTrustedAfterZerosOrAnOverflow) {
  meddle = [](Body& body) { std::get<fused::Gate>(body).kind = Activation::relu; };
  for (const float value : {0.F, std::numeric_limits<float>::infinity()}) {
    Case test = gate_case();
    test.inputs[1] = floats(GetParam(), {41}, std::vector(41, value));
    expect_matches_plain(test);
    EXPECT_THAT(warnings, IsEmpty());
  }
  expect_matches_plain(gate_case());
  EXPECT_EQ(warnings.size(), 1);
}

INSTANTIATE_TEST_SUITE_P(Types, OwnKernels, testing::Values(DType::fp32, DType::bf16, DType::fp16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

}  // namespace
}  // namespace plait::harness
