// Runs one rank's part of a program, and holds that rank's share of the weights and optimizer
// state.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/batch.h"
#include "comm/communicator.h"
#include "compile/program.h"
#include "io/file.h"
#include "kernels/device.h"
#include "runtime/slice.h"
#include "runtime/timeline.h"

namespace plait {

class OwnWeights;

struct StepSettings {
  double rate = 0;
  std::int64_t update = 1;  // counts the updates made so far and this one, for Adam's correction
  std::int64_t labels = 0;  // over all replicas and micro-batches
  double loss_scale = 1;
};

// The same on every rank, but for the times.
struct StepResult {
  double loss = 0;       // the mean over the step's labels; 0 if there are none
  double grad_norm = 0;  // before clipping
  bool applied = true;   // false if either is not finite: the state is then as it was

  double offload_seconds = 0;       // spent on moving offloaded buffers and updating them
  double offload_wait_seconds = 0;  // the part of that which no computation hid

  // Where islands train apart: this rank's time on rounds and on waiting for slower islands, and
  // each island's on its own work.
  double sync_seconds = 0;
  std::vector<double> island_seconds;
};

// Summed over the labels of all replicas.
struct Score {
  double loss = 0;
  std::optional<double> hits;  // for a classifier that ends in a linear layer
};

struct ExecutorOptions {
  // Makes each transfer only at its wait, and fills freed buffers with NaN, so that a missing wait
  // or an early free changes the result even on a CPU.
  bool lazy = false;

  std::optional<Path> offload_folder;  // without one, what is offloaded goes to host memory
  int threads = 1;                     // that update offloaded state

  std::optional<Program> scoring;  // for `score` between steps, on the same weights and memory
};

class Executor {
 public:
  // All ranks construct theirs together. Fails if their programs differ.
  Executor(Program program, Device& device, Transport& transport,
           const ExecutorOptions& options = {});
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  [[nodiscard]] const Program& program() const;

  // The slots that every trained parameter has. A frozen one has only its weight.
  [[nodiscard]] std::vector<std::string> slots() const;

  // Has `fill` supply every element of one slot that this rank holds. All state starts at zero.
  void load(std::string_view slot, const std::function<void(const Slice&)>& fill);

  // Shows `take` the elements of one slot that this rank owns. Each trained element has exactly one
  // owner, and replicas own equal parts.
  void store(std::string_view slot, const std::function<void(const Slice&)>& take);

  // Lets another thread go on reading the slices that last. `give_back` waits for that thread, and
  // is called just before the state next changes.
  void lend(std::function<void()> give_back);

  // All ranks first call this together.
  OwnWeights& own_weights();

  // Takes this replica's `program().micro_batches` micro-batches. If `timeline` is given, appends
  // to it what the rank did.
  StepResult step(std::span<const MicroBatch> micro_batches, const StepSettings& settings,
                  std::vector<Activity>* timeline = nullptr);

  // As the options' does, but it may take more memory. All ranks call this together.
  void set_scoring(Program scoring);

  // With the scoring program, or else with a main one from `compile_scoring`.
  Score score(std::span<const MicroBatch> micro_batches);

  // For a program from `compile_generation`: [batch, vocab] over all replicas, from this one's
  // rows.
  std::vector<float> logits(const MicroBatch& tokens);

 private:
  struct Rank;
  std::unique_ptr<Rank> rank_;
};

}  // namespace plait
