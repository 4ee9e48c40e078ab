// What the compiler is asked for. The optimizer decides the result; the strategy never changes it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "graph/mesh.h"

namespace plait {

enum class OptimizerKind : std::uint8_t { adamw, sgd };

struct Optimizer {
  OptimizerKind kind = OptimizerKind::adamw;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;      // not applied to parameters that are stored with one dimension
  double clip = 1;              // the largest gradient norm; 0 for no limit
  DType moments = DType::fp32;  // bf16 moments are rounded stochastically
};

enum class ScheduleKind : std::uint8_t { naive, gpipe, one_f_one_b, interleaved, zero_bubble };

enum class Recompute : std::uint8_t { none, selective, full };

// What leaves the device between its uses. Each depth includes those before it.
enum class Offload : std::uint8_t { none, optimizer, gradients, weights, activations };

enum class OffloadTarget : std::uint8_t { host, disk };

struct Strategy {
  Mesh mesh;
  bool sequence_parallel = false;
  int micro_batches = 1;  // for each replica and step

  ScheduleKind schedule = ScheduleKind::one_f_one_b;
  std::string order;       // if not empty, a schedule in its text form, which replaces that one
  int virtual_stages = 1;  // stages on each pipeline rank
  std::vector<int> stage_layers;  // the model's layers in each stage; empty to balance them by cost

  // From 1 on the optimizer's state is split along dp, from 2 the gradients, and at 3 the weights.
  int zero = 0;
  int shard_group = 0;  // ZeRO splits among this many replicas; 0 for all

  Recompute recompute = Recompute::none;
  int recompute_layers = 0;  // `full` covers only the first so many layers; 0 for all

  int tiles = 1;  // of each large layer

  Offload offload = Offload::none;
  OffloadTarget offload_target = OffloadTarget::host;

  Bytes bucket_bytes = Bytes{32} << 20;  // gradients are reduced in groups of about this size
  int servers = 0;  // the ranks along dp and cp that sum those; 0 to all-reduce

  bool ranks_are_their_link = false;  // as CPU ranks on one host are, whose own cores copy

  // Otherwise each transfer of the weights and their gradients is waited for at once. That hides
  // nothing, but leaves the kernels undisturbed, and finds its data in the cache. A pipeline has
  // bubbles to fill, and offload would move a gradient out and in again.
  [[nodiscard]] bool overlaps_update() const {
    return !ranks_are_their_link || mesh.pp > 1 || offload != Offload::none;
  }

  [[nodiscard]] int zero_ranks() const {
    if (zero == 0) return 1;
    return shard_group > 0 ? shard_group : mesh.dp;
  }

  [[nodiscard]] int stages() const { return mesh.pp * virtual_stages; }
};

}  // namespace plait
