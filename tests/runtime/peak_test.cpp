// The forecast of a rank's block against what the executor takes from its device and really uses.
#include <gtest/gtest.h>

#include <algorithm>

#include "compile/footprint.h"
#include "runtime/experiment.h"
#include "support/configs.h"
#include "support/wrapped_cpu.h"

namespace plait {
namespace {

// A CPU that notes how much it hands out, and how far into that its kernels and copies write.
class Meter final : public WrappedCpu {
 public:
  Bytes allocated = 0;
  Bytes reached = 0;

  Memory allocate(Bytes bytes) override {
    Memory memory = WrappedCpu::allocate(bytes);
    block_ = memory.get();
    allocated += bytes;
    return memory;
  }
  void run(std::string_view op, const Call& call) override {
    for (const Tensor& tensor : call.inputs) note(tensor.data + tensor.bytes());
    for (const Tensor& tensor : call.outputs) note(tensor.data + tensor.bytes());
    WrappedCpu::run(op, call);
  }
  void copy(const StridedCopy& copy) override {
    note(copy.to + ((copy.rows - 1) * copy.to_pitch) + copy.width);
    WrappedCpu::copy(copy);
  }

  [[nodiscard]] Bytes peak_bytes() const override { return allocated; }

 private:
  void note(const std::byte* end) { reached = std::max<Bytes>(reached, end - block_); }

  const std::byte* block_ = nullptr;
};

TEST(Peak, IsWithinThreePercentOfTheForecast) {
  constexpr Sizes sizes{
      .layers = 4, .heads = 4, .kv_heads = 2, .head_dim = 16, .mlp = 150, .vocab = 1001};
  const std::vector<Strategy> grid = {
      {},
      {.mesh = {.dp = 2}, .micro_batches = 2, .zero = 1},
      {.mesh = {.dp = 2}, .zero = 3, .recompute = Recompute::full, .tiles = 4},
      {.mesh = {.tp = 2}, .sequence_parallel = true},
      {.mesh = {.cp = 2}, .recompute = Recompute::selective},
      {.mesh = {.pp = 2, .dp = 2}, .micro_batches = 2, .zero = 2},
      {.offload = Offload::optimizer},
      {.mesh = {.pp = 2}, .micro_batches = 4, .tiles = 3, .offload = Offload::activations},
  };
  for (const Strategy& strategy : grid) {
    std::vector<Meter> meters(rank_count(strategy.mesh));
    Experiment experiment{.model = model_from(config_of("llama", sizes)),
                          .rows = 4,
                          .longest_row = 32,
                          .shortest_row = 32,
                          .strategy = strategy};
    experiment.device_of = [&](int rank) -> Device& { return meters[rank]; };
    const Program program = program_for(experiment);
    run(experiment);

    for (int rank = 0; rank < std::ssize(meters); ++rank) {
      const auto forecast =
          static_cast<double>(footprint_of(program, place_of(strategy.mesh, rank), {}).block());
      EXPECT_NEAR(meters[rank].allocated, forecast, 0.03 * forecast);
      EXPECT_NEAR(meters[rank].reached, forecast, 0.03 * forecast);
    }
  }
}

}  // namespace
}  // namespace plait
