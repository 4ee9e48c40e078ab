#include "kernels/cases.h"

#include <cmath>
#include <limits>
#include <string>

namespace plait::harness {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
constexpr std::int64_t ignored = -100;

void add_also_in_place(Cases& cases, Case test) {
  cases.push_back(test);
  test.in_place = true;
  cases.push_back(test);
}

// About a quarter are ignored.
Array labels(Maker& make, const Dims& dims, std::int64_t vocabulary) {
  std::vector<std::int64_t> values =
      make.random_integers(dims, {-vocabulary / 3, vocabulary}).integers();
  for (std::int64_t& value : values) value = value < 0 ? ignored : value;
  return integers(dims, values);
}

void add_norm_cases(Cases& cases, Maker& make, const Dims& rows, std::int64_t width) {
  Dims dims = rows;
  dims.emplace_back(width);
  const Array x = make.random(dims, -1, 3);
  const Array w = make.random({width});

  const Case layer{"layer_norm",
                   {{"eps", 1e-2}},
                   {x, w, make.random({width})},
                   {make.result(dims), make.result_f32(rows), make.result_f32(rows)}};
  const Case rms{"rms_norm", {{"eps", 1e-2}}, {x, w}, {make.result(dims), make.result_f32(rows)}};
  cases.insert(cases.end(), {layer, rms});

  const Arrays layer_saved = run(*open_reference_device(), layer);
  const Arrays rms_saved = run(*open_reference_device(), rms);
  for (const bool accumulate : {false, true}) {
    // Only the reference reads `eps` here, since it derives the statistics anew.
    cases.push_back({"layer_norm_grad",
                     layer.attributes,
                     {make.random(dims), x, w, layer_saved[1], layer_saved[2]},
                     {make.result(dims), make.result_f32({width}, accumulate),
                      make.result_f32({width}, accumulate)}});
    cases.push_back({"rms_norm_grad",
                     rms.attributes,
                     {make.random(dims), x, w, rms_saved[1]},
                     {make.result(dims), make.result_f32({width}, accumulate)}});
  }
}

Case head_loss_case(Maker& make, const Array& labels, std::int64_t vocabulary, bool bias,
                    bool accumulate) {
  const Dims x{labels.dims[0], labels.dims[1], 13};
  const Dims head{vocabulary, 13};
  Case test{.op = "head_loss",
            .inputs = {make.random(x, -1, 1), make.random(head, -1, 1), labels, scalar(0.37F)},
            .outputs = {make.result_f32({}, accumulate), make.result(x),
                        make.result_f32(head, accumulate)},
            .rounds_inside = true};
  if (bias) {
    test.inputs.push_back(make.random({vocabulary}));
    test.outputs.push_back(make.result_f32({vocabulary}, accumulate));
  }
  return test;
}

// `lse` has the part of this share and a made-up one for each other share.
Case cross_entropy_case(Maker& make, const Dim& vocabulary, std::int64_t parts, bool accumulate) {
  const Dims dims{2, 7, vocabulary};
  const Array logits = make.random(dims, -4, 4);
  const Case own{"log_sum_exp", {}, {logits}, {make.result_f32({1, 2, 7})}};

  std::vector<float> lse = run(*open_reference_device(), own)[0].floats();
  for (std::int64_t part = 1; part < parts; ++part) {
    for (const float value : make.random_f32({2, 7}, 3, 7).floats()) lse.push_back(value);
  }
  return {"cross_entropy",
          {},
          {logits, floats(DType::fp32, {parts, 2, 7}, lse), labels(make, {2, 7}, vocabulary.whole),
           scalar(0.37F)},
          {make.result_f32({}, accumulate), make.result(dims)}};
}

void add_elementwise_cases(Cases& cases, Maker& make, std::int64_t width) {
  const Dims dims{3, 5, width};
  const auto x = [&] { return make.random(dims, -5, 5); };
  const Array y = make.result(dims);

  cases.insert(cases.end(),
               {
                   {"copy", {}, {make.random_f32(dims)}, {y}},
                   {"copy", {}, {x()}, {Maker(DType::bf16).result(dims)}},
                   {"unstack", {{"dim", 0}}, {x()}, Arrays(3, make.result({5, width}))},
                   {"unstack", {{"dim", 1}}, {x()}, Arrays(5, make.result({3, width}))},
                   {"stack", {{"dim", 1}}, {x(), x()}, {make.result({3, 2, 5, width})}},
                   {"stack", {{"dim", 3}}, {x(), x()}, {make.result({3, 5, width, 2})}},
               });
  for (const bool accumulate : {false, true}) {
    cases.push_back({"copy", {}, {x()}, {make.result_f32(dims, accumulate)}});
    for (const Dims& kept : {Dims{width}, Dims{5, width}, dims}) {
      cases.push_back({"sum", {}, {x()}, {make.result_f32(kept, accumulate)}});
    }
  }
  for (const Dims& last : {Dims{width}, Dims{5, width}, dims}) {
    add_also_in_place(cases, {"add", {}, {x(), make.random(last)}, {y}});
  }
  add_also_in_place(cases, {"scale", {{"factor", -0.3}}, {x()}, {y}});

  for (const std::string kind : {"gelu", "gelu_tanh", "relu", "silu", "tanh"}) {
    cases.push_back({"activate", {{"kind", kind}}, {x()}, {y}});
    cases.push_back({"gate", {{"kind", kind}}, {x(), x()}, {y}});
    add_also_in_place(cases, {"activate_grad", {{"kind", kind}}, {x(), x()}, {y}});
    add_also_in_place(cases, {"gate_grad", {{"kind", kind}}, {x(), x(), x()}, {y, y}});
  }

  const Dim zigzag(12, {{1, 4}, {8, 11}});
  for (const Dims& share : {dims, Dims{2, 37}, Dims{2, zigzag, Dim(7, {{2, 5}}), 9}}) {
    add_also_in_place(cases, {"dropout",
                              {{"rate", 0.3}, {"salt", -0x123456789ABCDEF}},
                              {make.random(share), make.noise(share[0])},
                              {make.result(share)}});
  }
}

}  // namespace

Cases elementwise_cases(Maker& make) {
  Cases cases{{"sum", {}, {make.random({1031, 3})}, {make.result_f32({3})}},
              {"sum", {}, {make.random({1031, 24})}, {make.result_f32({24})}}};

  // A GPU's thread moves several elements at once only if the rows' width allows.
  for (const std::int64_t width : {19, 24}) add_elementwise_cases(cases, make, width);
  return cases;
}

Cases matmul_cases(Maker& make) {
  struct Product {
    Dims kept_a, summed, kept_b;
  };
  const auto join = [](Dims first, const Dims& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  };

  Cases cases;
  for (const auto& [kept_a, summed, kept_b] :
       {Product{{2, 7}, {13}, {3, 5}}, Product{{17}, {3, 101}, {9}}, Product{{1}, {1}, {1}},
        Product{{1, 7}, {37}, {43}}}) {
    for (const int transposes : {0, 1, 2, 3}) {
      const bool transpose_a = (transposes & 1) != 0;
      const bool transpose_b = (transposes & 2) != 0;
      const Attributes attributes{{"depth", std::ssize(summed)},
                                  {"transpose_a", transpose_a},
                                  {"transpose_b", transpose_b}};
      const Array a = make.random(transpose_a ? join(summed, kept_a) : join(kept_a, summed));
      const Array b = make.random(transpose_b ? join(kept_b, summed) : join(summed, kept_b));

      const Dims dims = join(kept_a, kept_b);
      for (const Array& y :
           {make.result(dims), make.result_f32(dims), make.result_f32(dims, true)}) {
        cases.push_back({"matmul", attributes, {a, b}, {y}});
        cases.push_back({"matmul", attributes, {a, b, make.random(kept_b)}, {y}});
      }
    }
  }
  return cases;
}

Cases layer_cases(Maker& make) {
  Cases cases;
  add_norm_cases(cases, make, {2, 5}, 37);
  add_norm_cases(cases, make, {3, 67, 3}, 6);
  add_norm_cases(cases, make, {2, 35}, 328);  // whole packs, for several warps of a GPU
  add_norm_cases(cases, make, {1, 2}, 8208);  // more of them than a block has threads

  const Array ids = make.random_integers({3, 29}, {0, 11});
  for (const Dim& rows : {Dim(11), Dim(11, {{4, 8}})}) {
    for (const std::int64_t padding_row : {-1, 5}) {
      const Attributes attributes{{"padding_row", padding_row}};
      cases.push_back(
          {"embedding", attributes, {ids, make.random({rows, 7})}, {make.result({3, 29, 7})}});
      for (const bool accumulate : {false, true}) {
        cases.push_back({"embedding_grad",
                         attributes,
                         {ids, make.random({3, 29, 7})},
                         {make.result_f32({rows, 7}, accumulate)}});
      }
    }
  }

  // Each row has the terms of more tokens than one thread of a GPU adds up.
  cases.push_back({"embedding_grad",
                   {{"padding_row", std::int64_t{-1}}},
                   {make.random_integers({2, 256}, {0, 3}), make.random({2, 256, 16})},
                   {make.result_f32({3, 16})}});

  for (const std::int64_t half : {5, 16}) {
    const Dims heads{2, 5, 3, 2 * half};
    std::vector<double> frequencies(half);
    for (std::int64_t i = 0; i < half; ++i) frequencies[i] = std::pow(1e-4, i / (half - 1.0));
    for (const bool inverse : {false, true}) {
      add_also_in_place(cases,
                        {"rope",
                         {{"frequencies", frequencies}, {"scale", 1.2}, {"inverse", inverse}},
                         {make.random(heads), make.random_integers({2, 5}, {0, 130'000})},
                         {make.result(heads)}});
    }
  }
  return cases;
}

Cases loss_cases(Maker& make) {
  Cases cases{
      head_loss_case(make, labels(make, {3, 347}, 11), 11, true, false),     // several chunks
      head_loss_case(make, labels(make, {1, 3}, 8256), 8256, false, false),  // no padding
      head_loss_case(make, labels(make, {1, 3}, 5), 5, false, false),
      head_loss_case(make, integers({1, 3}, {ignored, ignored, ignored}), 11, true, false),
      {"log_sum_exp", {}, {make.random({2, 7, 37}, 90, 110)}, {make.result_f32({1, 2, 7})}},
  };
  for (const std::size_t outputs : {1, 2}) {  // to score, and for a frozen head
    cases.push_back(head_loss_case(make, labels(make, {2, 9}, 257), 257, true, false));
    cases.back().outputs.resize(outputs);
  }
  for (const bool accumulate : {false, true}) {
    for (const bool bias : {false, true}) {
      cases.push_back(head_loss_case(make, labels(make, {2, 9}, 257), 257, bias, accumulate));
    }
    add_also_in_place(cases, cross_entropy_case(make, 37, 1, accumulate));
    add_also_in_place(cases, cross_entropy_case(make, 40, 1, accumulate));
    add_also_in_place(cases, cross_entropy_case(make, Dim(37, {{13, 25}}), 3, accumulate));
  }
  return cases;
}

Cases optimizer_cases(Maker& make) {
  Cases cases;
  for (const bool squared : {false, true}) {
    for (const bool accumulate : {false, true}) {
      for (const Dims& dims : {Dims{7, 149}, Dims{4, 17'001}}) {
        cases.push_back({"total",
                         {{"squared", squared}},
                         {make.random_f32(dims, -1, 2)},
                         {make.result_f32({}, accumulate)}});
      }
    }
  }

  for (const double limit : {0.0, 0.5, 100.0}) {
    for (const auto& [squares, loss] : {std::pair{900.0F, 2.0F},
                                        {0, 2},
                                        {infinity, 2},
                                        {not_a_number, 2},
                                        {900, not_a_number},
                                        {900, infinity}}) {
      cases.push_back({"clip",
                       {{"limit", limit}},
                       {scalar(squares), scalar(loss), scalar(8)},
                       Arrays(2, make.result_f32({}))});
    }
  }

  const Attributes settings{{"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-3}, {"weight_decay", 0.1}};
  for (const auto& [factor, width] : {std::pair{0.25F, 47}, {0.25F, 48}, {not_a_number, 48}}) {
    const Dims dims{3, width};
    // A step is skipped because its gradient is not finite.
    const Array grad = std::isnan(factor) ? make.result_f32(dims) : make.random_f32(dims);
    cases.push_back({"sgd",
                     {{"weight_decay", 0.1}},
                     {grad, scalar(factor), scalar(0.3F)},
                     {make.random_f32(dims)}});
    for (const float update : {1.0F, 7.0F, 20'000.0F}) {
      cases.push_back({"adamw",
                       settings,
                       {grad, scalar(factor), scalar(0.3F), scalar(update)},
                       {make.random_f32(dims), make.random_f32(dims, -0.1F, 0.1F),
                        make.random_f32(dims, 0, 1e-3F)}});
    }
  }
  return cases;
}

}  // namespace plait::harness
