// The forecast of the plain kernels' scratch against what they take from LibTorch's allocator.
#include "compile/scratch.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <ostream>

#include "runtime/experiment.h"
#include "support/wrapped_cpu.h"

namespace plait {
namespace {

// Is LibTorch's allocator while it lives. It serves one thread at a time.
class Lender final : public c10::Allocator {
 public:
  Lender() { c10::SetCPUAllocator(this); }
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;
  ~Lender() override { c10::SetCPUAllocator(c10::GetDefaultCPUAllocator()); }

  c10::DataPtr allocate(std::size_t bytes) override {
    auto* loan =
        new Loan{.lender = this, .data = c10::alloc_cpu(bytes), .bytes = static_cast<Bytes>(bytes)};
    lent_ += loan->bytes;
    most = std::max(most, lent_);
    return {loan->data, loan, give_back, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  Bytes most = 0;

 private:
  struct Loan {
    Lender* lender;
    void* data;
    Bytes bytes;
  };

  static void give_back(void* context) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(context));
    loan->lender->lent_ -= loan->bytes;
    c10::free_cpu(loan->data);
  }

  Bytes lent_ = 0;
};

struct Case {
  const char* name;  // of what borrows most
  const char* family = "llama";
  Sizes sizes;
  int rows = 2;
  int length = 16;
  DType dtype = DType::fp32;
  double dropout = 0;
  Optimizer optimizer;
  Strategy strategy;
};

std::ostream& operator<<(std::ostream& out, const Case& c) { return out << c.name; }

class PlainScratch : public testing::TestWithParam<Case> {};

TEST_P(PlainScratch, IsCloseToItsForecast) {
  const Case& c = GetParam();
  Experiment experiment{.model = model_from(config_of(c.family, c.sizes), c.dropout, c.dtype),
                        .rows = c.rows,
                        .longest_row = c.length,
                        .shortest_row = c.length,
                        .strategy = c.strategy,
                        .optimizer = c.optimizer};
  Lender lender;
  WrappedCpu cpu({.reference_kernels = true});
  experiment.device_of = [&](int /*rank*/) -> Device& { return cpu; };
  run(experiment);

  const Bytes forecast = cpu_scratch(program_for(experiment), {}, 1, {.has_tuned_kernels = false});
  EXPECT_GE(forecast, 0.95 * lender.most);
  EXPECT_LE(forecast, 1.35 * lender.most);
}

constexpr Sizes wordy{.layers = 1, .vocab = 3001};
constexpr Sizes wide_and_wordy{.layers = 1, .head_dim = 32, .vocab = 3001};
constexpr Sizes large_table{.layers = 1, .head_dim = 32, .vocab = 100'003};
constexpr Sizes many_heads{.layers = 1, .heads = 8, .kv_heads = 2, .head_dim = 16};
constexpr Sizes wide_mlp{.layers = 1, .mlp = 2000};

INSTANTIATE_TEST_SUITE_P(
    , PlainScratch,
    testing::Values(
        Case{.name = "logits", .sizes = wordy, .rows = 40},
        Case{.name = "few_logits", .sizes = wordy, .rows = 8},
        Case{.name = "widened_head", .sizes = large_table, .dtype = DType::bf16},
        Case{.name = "tiled_logits", .sizes = wordy, .rows = 40, .strategy = {.tiles = 2}},
        Case{.name = "adamw", .sizes = wide_and_wordy},
        Case{.name = "adamw_in_bf16",
             .sizes = wide_and_wordy,
             .optimizer = {.moments = DType::bf16}},
        Case{.name = "squares_of_the_norm", .sizes = large_table, .optimizer = {.clip = 0}},
        Case{.name = "sgd", .sizes = wide_and_wordy, .optimizer = {.kind = OptimizerKind::sgd}},
        Case{.name = "attention", .sizes = many_heads, .length = 384},
        Case{.name = "short_attention", .sizes = many_heads, .rows = 32},
        Case{.name = "attention_in_bf16", .sizes = many_heads, .length = 384, .dtype = DType::bf16},
        Case{.name = "attention_with_dropout",
             .family = "gpt2",
             .sizes = many_heads,
             .rows = 8,
             .length = 64,
             .dropout = 0.1},
        Case{.name = "attention_with_a_bias",
             .family = "t5",
             .sizes = {.heads = 8},
             .length = 384,
             .dropout = 0.1},
        Case{.name = "adamw_and_not_the_mlp", .sizes = wide_mlp, .rows = 32},
        Case{.name = "tiled_logits_in_bf16",
             .sizes = wordy,
             .rows = 40,
             .dtype = DType::bf16,
             .strategy = {.tiles = 2}},
        Case{.name = "mlp_with_dropout",
             .family = "t5",
             .sizes = {.mlp = 2000},
             .rows = 32,
             .dropout = 0.1},
        Case{.name = "widened_factors", .sizes = wide_mlp, .rows = 32, .dtype = DType::bf16}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace plait
