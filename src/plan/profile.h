// What a model's blocks cost on one rank, from a few of them and with no compiling. This is what
// lets the search rank a hundred thousand candidates.
#pragma once

#include <array>
#include <map>
#include <tuple>

#include "compile/settings.h"
#include "graph/graph.h"
#include "plan/kernel_time.h"

namespace plait {

// For one micro-batch. Times are in seconds, and sizes in bytes.
struct BlockProfile {
  double forward = 0;
  double backward = 0;  // with what it recomputes
  double weight = 0;
  double attention = 0;  // of those three
  double kernels = 0;

  double tensor_sums = 0;  // all-reduces along tp in the forward pass, each of one activation
  double key_bytes = 0;

  double kept = 0;             // from the forward pass to the backward one
  double kept_for_weight = 0;  // from the backward pass to the weight's
  double recomputed = 0;
  double largest_activation = 0;
  double incoming = 0;  // the largest value from an earlier block

  double parameters = 0;  // elements, as the next three
  double frozen = 0;
  double largest_parameter = 0;
  double largest_imported = 0;  // result of an operator that is left to ATen
  double tensors = 0;

  [[nodiscard]] double seconds() const { return forward + backward + weight; }
};

struct ModelProfile {
  BlockProfile embedding;
  BlockProfile layer;  // the mean one
  BlockProfile head;
  double activation = 0;       // the bytes that pass between layers, before sequence parallelism
  double logits = 0;           // elements
  double tied_parameters = 0;  // that both the embedding and the head count
};

class Profiler {
 public:
  // `model` has one row. Times are those of `processor`.
  Profiler(const Graph& model, const Processor& processor);

  const ModelProfile& profile(const Strategy& strategy, double rows);

  // Rows a second through one layer, on any processor.
  [[nodiscard]] double speed_of(const Processor& processor) const;

  [[nodiscard]] int layers() const { return layers_; }
  [[nodiscard]] std::int64_t heads() const { return heads_; }

 private:
  int layers_;
  std::int64_t heads_;
  std::map<int, double> kinds_;  // a block of each kind of layer, and that kind's share of them
  const Processor& processor_;
  std::array<Graph, 3> samples_;  // by Recompute
  std::map<std::tuple<int, int, bool, Recompute, double>, ModelProfile> known_;
};

// Of both passes over all the rows of `model`, with nothing recomputed.
double model_flops(const Graph& model);

}  // namespace plait
