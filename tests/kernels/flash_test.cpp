// The GPU's attention, run on the CPU. For flash attention this file registers an imitation,
// written from the operator's source, so it shows that Plait's side of the call is consistent, and
// not that the real kernel agrees; PLAIT_TEST_DEVICE=cuda shows that.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <gmock/gmock.h>
#include <torch/library.h>

#include <cmath>

#include "kernels/aten/dropout.h"
#include "kernels/aten/kernels.h"
#include "kernels/cases.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/flash_plan.h"

namespace plait::harness {
namespace {

// One call of either flash operator. Tensors are [heads, tokens, ...] and fp32.
class FlashImitation {
 public:
  FlashImitation(const c10::OperatorHandle& op, torch::jit::Stack& stack)
      : schema_(op.schema()), arguments_(torch::jit::pop(stack, schema_.arguments().size())) {}

  [[nodiscard]] torch::jit::Stack forward() const {
    const at::Tensor lse = scores().logsumexp(2);
    const std::uint64_t seed = at::globalContext().defaultGenerator(at::kCPU).current_seed();
    const at::Tensor o = (probabilities(lse) * factors(seed)).matmul(heads("value"));
    return {as_result(o, "query"), lse, at::Tensor(), at::Tensor(), at::Tensor()};
  }

  [[nodiscard]] torch::jit::Stack backward() const {
    const auto* state = tensor("rng_state").const_data_ptr<std::uint64_t>();
    EXPECT_EQ(state[1], 0);
    EXPECT_TRUE(tensor("logsumexp").is_contiguous());

    const at::Tensor kept = factors(state[0]);
    const at::Tensor p = probabilities(tensor("logsumexp"));
    const at::Tensor dout = heads("grad_out");
    const at::Tensor dp = dout.matmul(heads("value").mT()) * kept;
    const at::Tensor ds =
        rounded(p * (dp - (dout * heads("out")).sum(2, true))) * argument("scale").toDouble();
    return {as_result(ds.matmul(heads("key")), "query"),
            as_result(ds.mT().matmul(heads("query")), "key"),
            as_result(rounded(p * kept).mT().matmul(dout), "value")};
  }

 private:
  [[nodiscard]] const c10::IValue& argument(const char* name) const {
    return arguments_[schema_.argumentIndexWithName(name).value()];
  }

  [[nodiscard]] const at::Tensor& tensor(const char* name) const {
    return argument(name).toTensor();
  }

  // Tensor cores take 16-bit factors.
  [[nodiscard]] at::Tensor rounded(const at::Tensor& x) const {
    return plain::wide(x.to(tensor("query").scalar_type()));
  }

  [[nodiscard]] at::Tensor heads(const char* name) const {
    const std::int64_t group = tensor("query").size(1) / tensor(name).size(1);
    return plain::wide(tensor(name)).repeat_interleave(group, 1).transpose(0, 1);
  }

  [[nodiscard]] at::Tensor as_result(const at::Tensor& x, const char* like) const {
    const at::Tensor summed = x.unflatten(0, {tensor(like).size(1), -1}).sum(1);
    return summed.transpose(0, 1).to(tensor(like).scalar_type()).contiguous();
  }

  // The segment of each token, and how far the token is from that segment's end.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> segments(const char* offsets_name,
                                                           const char* longest_name) const {
    EXPECT_EQ(tensor(offsets_name).scalar_type(), at::kInt);
    const at::Tensor offsets = tensor(offsets_name).to(at::kLong);
    EXPECT_EQ(offsets.diff().max().item<std::int64_t>(), argument(longest_name).toInt());

    const at::Tensor segment = at::arange(offsets.size(0) - 1).repeat_interleave(offsets.diff());
    return {segment, offsets.take(segment + 1) - at::arange(segment.size(0))};
  }

  [[nodiscard]] at::Tensor scores() const {
    const auto [query_segment, query_to_end] = segments("cum_seq_q", "max_q");
    const auto [key_segment, key_to_end] = segments("cum_seq_k", "max_k");
    const at::Tensor behind = key_to_end - query_to_end.unsqueeze(1);
    EXPECT_TRUE(argument("window_size_right").isNone());

    at::Tensor hidden = key_segment != query_segment.unsqueeze(1);
    if (argument("is_causal").toBool()) hidden |= behind < 0;
    if (const auto& left = argument("window_size_left"); !left.isNone())
      hidden |= behind > left.toInt();
    return (heads("query").matmul(heads("key").mT()) * argument("scale").toDouble())
        .masked_fill(hidden, -HUGE_VAL);
  }

  [[nodiscard]] at::Tensor probabilities(const at::Tensor& lse) const {
    return (scores() - lse.unsqueeze(2)).exp();
  }

  [[nodiscard]] at::Tensor factors(std::uint64_t seed) const {
    const at::Tensor shape = scores();
    const at::Tensor indices = at::arange(shape.numel()).view_as(shape);
    return plain::dropout_factors(indices.new_full({1}, static_cast<std::int64_t>(seed)), indices,
                                  argument("dropout_p").toDouble());
  }

  const c10::FunctionSchema& schema_;
  torch::jit::Stack arguments_;
};

template <auto pass>
void imitate(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const torch::jit::Stack results = (FlashImitation(op, *stack).*pass)();
  stack->insert(stack->end(), results.begin(), results.end());
}

std::optional<fused::FlashPlan> plan(const Case& test) {
  std::optional<fused::FlashPlan> result;
  run(*open_reference_device(), test, [&](std::string_view, const Call& call) {
    result = fused::plan_flash(call.attributes, call.inputs);
  });
  return result;
}

class Flash : public testing::Test {
 protected:
  Flash() {
    library_.impl("_flash_attention_forward",
                  torch::CppFunction::makeFromBoxedFunction<imitate<&FlashImitation::forward>>());
    library_.impl("_flash_attention_backward",
                  torch::CppFunction::makeFromBoxedFunction<imitate<&FlashImitation::backward>>());
  }

  void expect_flash_matches_plain(const Case& test) {
    const at::Generator& callers = at::globalContext().defaultGenerator(at::kCPU);
    const std::uint64_t seed = callers.current_seed();
    expect_close(test, run(*cpu_, test, launch_), run(*cpu_, test));
    EXPECT_EQ(callers.current_seed(), seed);
  }

  torch::Library library_{torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__};
  std::unique_ptr<Device> cpu_ = open_reference_device();
  Maker make_{DType::fp16};

  // A CPU has no cuDNN.
  std::vector<std::string> warnings_;
  fused::Attention attention_{{.flash = true, .cudnn = true},
                              [this](const std::string& words) { warnings_.push_back(words); }};
  Launch launch_ = [this](std::string_view op, const Call& call) {
    const auto pass = [&](plain::Operands& operands) {
      if (op == "attention" ? attention_.try_forward(operands) : attention_.try_backward(operands))
        return;
      plain::find_kernel(op)(operands);
    };
    plain::run(pass, op, call, at::kCPU);
  };
};

TEST_F(Flash, AttentionMatchesPlain) {
  int flashed = 0;
  for (const Case& test : attention_cases(make_)) {
    if (test.op == "merge_attention" || test.attributes.number("rate") > 0) continue;
    expect_flash_matches_plain(test);
    flashed += test.op == "attention" && plan(test) ? 1 : 0;
  }
  EXPECT_EQ(flashed, 10);
  EXPECT_THAT(warnings_, testing::ElementsAre(testing::HasSubstr("cuDNN's attention failed")));
}

TEST_F(Flash, AttentionReplaysDropout) { expect_dropout_replays(*cpu_, launch_); }

TEST_F(Flash, PaddingSharesSegments) {
  std::vector<std::int64_t> padded(131, 1);
  padded[0] = 10;
  const auto flash = plan(attention_case(make_, {.documents = {padded, {139, 1}}})).value();
  EXPECT_EQ(flash.query_offsets, (std::vector<std::int32_t>{0, 10, 138, 140, 279, 280}));
  EXPECT_EQ(flash.key_offsets, flash.query_offsets);
  EXPECT_EQ(flash.loners.size(), 131);
}

TEST_F(Flash, SpansMadeOnTheDeviceNeedAPromise) {
  const Case test = attention_case(make_, {.documents = {{5}, {5}}});
  run(*cpu_, test, [](std::string_view, const Call& call) {
    std::vector<Tensor> inputs(call.inputs.begin(), call.inputs.end());
    inputs[3].host = nullptr;
    EXPECT_FALSE(fused::plan_flash(call.attributes, inputs));
    const auto flash = fused::plan_flash(call.attributes.with("all_keys", true), inputs).value();
    EXPECT_EQ(flash.query_offsets, (std::vector<std::int32_t>{0, 5, 10}));
    EXPECT_EQ(flash.key_offsets, flash.query_offsets);
  });
}

TEST_F(Flash, SharesOfHeadsDrawDifferentMasks) {
  const Case first =
      attention_case(make_, {.documents = {{5}}, .heads = Dim(6, {{0, 3}}), .kv_heads = 1});
  Case second = first;
  second.inputs[0].dims[2] = Dim(6, {{3, 6}});
  EXPECT_NE(plan(first).value().seed, plan(second).value().seed);
}

TEST_F(Flash, CudnnGetsOnlyWholeRowsOfRoundLengths) {
  const auto suits = [&](const AttentionSetup& setup) {
    return plan(attention_case(make_, setup)).value().suits_cudnn;
  };
  EXPECT_TRUE(suits({.documents = {{256}, {256}}}));
  EXPECT_FALSE(suits({.documents = {{256}, {200, 56}}}));
  EXPECT_FALSE(suits({.documents = {{250}}}));
  EXPECT_FALSE(suits({.documents = {{256}}, .window = 4}));
  EXPECT_FALSE(suits({.documents = {{256}}, .rate = 0.1}));
}

TEST_F(Flash, FlashIsLeftOutBeyondItsLimits) {
  const std::vector<AttentionSetup> setups{
      {.documents = {{1}}},
      {.documents = {{5}}, .head_dim = 12},
      {.documents = {{5}}, .head_dim = 224},
      {.documents = {{5}}, .head_dim = 256, .rate = 0.1},
      {.documents = {{5}}, .buckets = 8},
      {.documents = {{5}}, .keys = Ranges{{0, 3}}},
      {.documents = {{5}}, .source_documents = {{7}}},                      // causal, but offset
      {.documents = {{5}}, .source_documents = {{4, 3}}, .causal = false},  // some keys are unread
  };
  for (const AttentionSetup& setup : setups) {
    const Case test = attention_case(make_, setup);
    EXPECT_FALSE(plan(test)) << describe(test);
  }

  Maker fp32(DType::fp32);
  EXPECT_FALSE(plan(attention_case(fp32, {.documents = {{5}}})));
  EXPECT_TRUE(plan(attention_case(make_, {.documents = {{5}}, .head_dim = 256})));
}

}  // namespace
}  // namespace plait::harness
