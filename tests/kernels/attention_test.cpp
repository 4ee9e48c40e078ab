// What takes several calls to show: that shares of attention add up, and that dropout replays.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "kernels/cases.h"

namespace plait::harness {
namespace {

// The call of a rank with only these queries and keys.
Case part_of(const Case& whole, const Ranges& queries, const Ranges& keys) {
  Case part = whole;
  for (const std::size_t i : {0, 3}) part.inputs[i] = share_of(whole.inputs[i], 1, queries);
  for (const std::size_t i : {1, 2}) part.inputs[i] = share_of(whole.inputs[i], 1, keys);
  for (Array& output : part.outputs) output = share_of(output, 1, queries);
  return part;
}

Array sum(const Array& a, const Array& b) {
  std::vector<float> values = a.floats();
  std::ranges::transform(values, b.floats(), values.begin(), std::plus());
  return floats(a.dtype, a.dims, values);
}

TEST(Attention, ARingOfSharesGivesTheWhole) {
  Maker make(DType::fp32);
  const auto device = open_test_device();
  const Case whole = attention_case(
      make, {.documents = {{4, 19}, {23}}, .heads = 4, .kv_heads = 2, .rate = 0.3, .buckets = 8});
  const Arrays results = run(*device, whole);
  const Case whole_grad = attention_grad_case(make, whole, results);
  const Arrays gradients = run(*device, whole_grad);

  const std::vector<Ranges> ranks{{{0, 6}, {18, 23}}, {{6, 18}}};
  const auto gradients_of = [&](const Ranges& queries, const Ranges& keys) {
    const Arrays saved{share_of(results[0], 1, queries), share_of(results[1], 1, queries)};
    Case test = attention_grad_case(make, part_of(whole, queries, keys), saved);
    test.inputs[0] = share_of(whole_grad.inputs[0], 1, queries);
    return run(*device, test);
  };

  Array dbias = floats(DType::fp32, {8, 4}, std::vector<float>(32));
  for (const Ranges& own : ranks) {
    const Case first = part_of(whole, own, ranks[0]);
    const Arrays a = run(*device, first);
    const Arrays b = run(*device, part_of(whole, own, ranks[1]));
    const Arrays merged =
        run(*device, {"merge_attention", {}, {a[0], a[1], b[0], b[1]}, first.outputs});
    for (const std::size_t i : {0, 1})
      expect_close(merged[i], share_of(results[i], 1, own), DType::fp32);

    const Arrays as_queries[] = {gradients_of(own, ranks[0]), gradients_of(own, ranks[1])};
    const Arrays as_keys[] = {gradients_of(ranks[0], own), gradients_of(ranks[1], own)};
    for (const std::size_t i : {0, 1, 2}) {
      const Arrays* parts = i == 0 ? as_queries : as_keys;
      expect_close(sum(parts[0][i], parts[1][i]), share_of(gradients[i], 1, own), DType::fp32);
    }
    dbias = sum(dbias, sum(as_keys[0][3], as_keys[1][3]));
  }
  expect_close(dbias, gradients[3], DType::fp32);
}

TEST(Attention, TheGradientReplaysDropout) { expect_dropout_replays(*open_test_device()); }

}  // namespace
}  // namespace plait::harness
