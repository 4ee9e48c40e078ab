#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/cases.h"

namespace plait::harness {
namespace {

using Lengths = std::vector<std::vector<std::int64_t>>;

std::int64_t row_length(const Lengths& documents) {
  return std::reduce(documents[0].begin(), documents[0].end());
}

Array spans(const Lengths& documents, const Lengths& sources) {
  std::vector<std::int64_t> values;
  for (std::size_t row = 0; row < documents.size(); ++row) {
    std::int64_t begin = 0;
    for (std::size_t document = 0; document < documents[row].size(); ++document) {
      const std::int64_t end = begin + sources[row][document];
      for (std::int64_t i = 0; i < documents[row][document]; ++i) {
        values.insert(values.end(), {begin, end});
      }
      begin = end;
    }
  }
  return integers({std::ssize(documents), row_length(documents), 2}, values);
}

Case merge_case(Maker& make, bool in_place) {
  constexpr float none = -std::numeric_limits<float>::infinity();
  const Dims rows{1, 2, 3};
  const Dims dims{1, 2, 3, 11};
  return {"merge_attention",
          {},
          {make.random(dims), floats(DType::fp32, rows, {0.5, none, 2, none, 200, -3}),
           make.random(dims), floats(DType::fp32, rows, {1.5, 1, none, none, 199, -300})},
          {make.result(dims), make.result_f32(rows)},
          in_place};
}

// A query's gradients fall with the root of the number of keys that it sees. This makes up for
// that, since the tolerance takes all of a tensor's rows to be about equally large.
Array upstream_gradient(Maker& make, const Array& o, const Array& lse) {
  std::vector<float> values = make.random(o.dims).floats();
  const std::vector<float> sums = lse.floats();
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] *= std::exp(std::max(sums[i / o.dims.back().size], 0.F) / 2);
  }
  return floats(o.dtype, o.dims, values);
}

}  // namespace

Case attention_case(Maker& make, const AttentionSetup& setup) {
  const Lengths& sources =
      setup.source_documents.empty() ? setup.documents : setup.source_documents;
  const auto share = [](std::int64_t whole, const std::optional<Ranges>& ranges) {
    return ranges ? Dim(whole, *ranges) : Dim(whole);
  };
  const Dim batch = std::ssize(setup.documents);
  const Dim queries = share(row_length(setup.documents), setup.queries);
  const Dims q{batch, queries, setup.heads, setup.head_dim};
  const Dims kv{batch, share(row_length(sources), setup.keys), setup.kv_heads, setup.head_dim};

  Case test{
      .op = "attention",
      .attributes = {{"scale", 1.3 / std::sqrt(setup.head_dim)},
                     {"causal", setup.causal},
                     {"window", setup.window},
                     {"rate", setup.rate},
                     {"salt", 0x7EDCBA9876543210},
                     {"max_distance", setup.buckets > 0 ? 20 : 0}},
      .inputs = {make.random(q, -1, 1), make.random(kv, -1, 1), make.random(kv),
                 share_of(spans(setup.documents, sources), 1, queries.ranges), make.noise(batch)},
      .outputs = {make.result(q), make.result_f32({batch, queries, setup.heads})},
      .rounds_inside = true};
  if (setup.buckets > 0) test.inputs.push_back(make.random({setup.buckets, setup.heads}));
  return test;
}

Case attention_grad_case(Maker& make, const Case& forward, const Arrays& results, bool accumulate) {
  Case test{.op = "attention_grad",
            .attributes = forward.attributes,
            .inputs = {upstream_gradient(make, results[0], results[1]), results[0], results[1]},
            .rounds_inside = true};
  test.inputs.insert(test.inputs.end(), forward.inputs.begin(), forward.inputs.end());
  for (std::size_t i = 0; i < 3; ++i) test.outputs.push_back(make.result(forward.inputs[i].dims));
  if (forward.inputs.size() > 5) {
    test.outputs.push_back(make.result_f32(forward.inputs[5].dims, accumulate));
  }
  return test;
}

Cases attention_cases(Maker& make) {
  const Lengths packed{{5, 1, 20, 1, 1, 1}, {29}};
  const Ranges outer{{0, 7}, {22, 29}};
  const Ranges inner{{7, 14}, {15, 22}};

  // Of 14 query heads on 2 KV heads, a share that reads both unevenly, and one that reads the last.
  const Dim across(14, {{5, 10}});
  const Dim late(14, {{10, 14}});

  const std::vector<AttentionSetup> setups{
      {.documents = {{1}}},
      {.documents = packed},
      {.documents = packed, .head_dim = 5, .causal = false},
      {.documents = {{3, 138}}, .heads = 4, .kv_heads = 2, .head_dim = 16},  // several blocks
      {.documents = packed, .heads = 4, .kv_heads = 2, .window = 4},
      {.documents = packed, .causal = false, .window = 4},
      {.documents = packed, .heads = across, .kv_heads = 2},
      {.documents = packed, .heads = Dim(14, {{6, 10}}), .kv_heads = 2},
      {.documents = packed, .heads = late, .kv_heads = Dim(2, {{1, 2}})},
      {.documents = {{4, 7}, {11}}, .source_documents = {{9, 8}, {17}}, .causal = false},
      {.documents = packed, .heads = across, .kv_heads = 2, .rate = 0.3},
      {.documents = packed, .queries = outer, .keys = inner, .window = 11, .rate = 0.3},
      {.documents = packed, .queries = inner, .keys = outer, .causal = false, .buckets = 8},
      {.documents = packed, .heads = across, .kv_heads = 2, .rate = 0.3, .buckets = 8},
      {.documents = {{131}}, .causal = false, .buckets = 12},
      {.documents = {{9}, {9}}, .causal = false, .buckets = 8},  // no offset is as far as the last
      {.documents = {{150, 250}},
       .queries = Ranges{{0, 100}, {300, 400}},
       .keys = Ranges{{100, 300}},
       .rate = 0.3,
       .buckets = 8},
      {.documents = {{256}, {256}}, .heads = 4, .kv_heads = 2, .head_dim = 16},  // cuDNN's kind
      {.documents = {{256}}, .heads = 1, .kv_heads = 1, .head_dim = 64, .causal = false},
  };

  Cases cases{merge_case(make, false), merge_case(make, true)};

  // One query among more keys, as in generation.
  const Ranges newest{{21, 22}};
  cases.push_back(attention_case(make, {.documents = packed,
                                        .heads = across,
                                        .kv_heads = 2,
                                        .head_dim = 19,
                                        .queries = newest,
                                        .buckets = 8}));
  cases.push_back(attention_case(make, {.documents = packed, .queries = newest, .window = 4}));

  for (const AttentionSetup& setup : setups) {
    const Case forward = attention_case(make, setup);
    const Arrays results = run(*open_reference_device(), forward);
    cases.push_back(forward);
    cases.push_back(attention_grad_case(make, forward, results));

    // With one key the scores' gradient is zero, and what rounding leaves of it depends on the CPU.
    if (&setup == setups.data()) cases.pop_back();
    if (setup.buckets > 0) cases.push_back(attention_grad_case(make, forward, results, true));
  }
  return cases;
}

// With the identity as v, o shows the probabilities after dropout. With it as do, dv shows their
// transpose.
void expect_dropout_replays(Device& device, const Launch& launch) {
  constexpr std::int64_t size = 24;
  std::vector<float> identity(size * size);
  for (std::int64_t i = 0; i < size; ++i) identity[(i * size) + i] = 1;

  Maker make(DType::fp16);
  Case forward = attention_case(make, {.documents = {{13, 1, 1, 1, 1, 1, 1, 1, 1, 3}},
                                       .heads = 1,
                                       .kv_heads = 1,
                                       .head_dim = size,
                                       .rate = 0.5});
  forward.inputs[2] = floats(DType::fp16, forward.inputs[2].dims, identity);
  const Arrays results = run(device, forward, launch);

  Case other = forward;
  other.inputs[4] = make.noise(1);
  EXPECT_NE(run(device, other, launch)[0].floats(), results[0].floats());
  EXPECT_EQ(run(device, forward, launch)[0].floats(), results[0].floats());
  run(device, other, launch);  // leaves any generator in another state

  Case backward = attention_grad_case(make, forward, results);
  backward.inputs[0] = forward.inputs[2];
  const std::vector<float> dv = run(device, backward, launch)[2].floats();
  std::vector<float> transposed(dv.size());
  for (std::int64_t i = 0; i < size * size; ++i) transposed[i] = dv[(i % size * size) + (i / size)];
  expect_close(floats(DType::fp16, results[0].dims, transposed), results[0], DType::fp16);
}

}  // namespace plait::harness
