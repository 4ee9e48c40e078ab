// The cases for every op, and the means to make others.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/harness.h"

namespace plait::harness {

Cases elementwise_cases(Maker& make);
Cases matmul_cases(Maker& make);
Cases layer_cases(Maker& make);
Cases loss_cases(Maker& make);
Cases optimizer_cases(Maker& make);
Cases attention_cases(Maker& make);

struct AttentionSetup {
  // The lengths of each row's documents. With `source_documents`, document i of the queries reads
  // document i of those instead of itself.
  std::vector<std::vector<std::int64_t>> documents;
  std::vector<std::vector<std::int64_t>> source_documents;

  Dim heads = 3;
  Dim kv_heads = 3;
  std::int64_t head_dim = 8;
  std::optional<Ranges> queries;  // this rank's, if not all
  std::optional<Ranges> keys;

  bool causal = true;
  std::int64_t window = 0;
  double rate = 0;
  std::int64_t buckets = 0;  // 0 for no bias
};
Case attention_case(Maker& make, const AttentionSetup& setup);

// The gradient of an attention case, whose outputs were `results`.
Case attention_grad_case(Maker& make, const Case& forward, const Arrays& results,
                         bool accumulate = false);

// Checks that attention and its gradient drop the same probabilities, whichever those are.
void expect_dropout_replays(Device& device, const Launch& launch = {});

}  // namespace plait::harness
