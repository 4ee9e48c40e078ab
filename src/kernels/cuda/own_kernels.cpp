#include "kernels/cuda/own_kernels.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

namespace plait::fused {
namespace {

using plain::Operands;

template <typename T, std::size_t size>
std::optional<T> look_up(const std::array<std::pair<std::string_view, T>, size>& table,
                         std::string_view name) {
  const auto found = std::ranges::find(table, name, &std::pair<std::string_view, T>::first);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

Values values(const at::Tensor& x) {
  if (!x.defined()) return {};
  const DType narrow = x.scalar_type() == at::kBFloat16 ? DType::bf16 : DType::fp16;
  return {x.data_ptr(), x.scalar_type() == at::kFloat ? DType::fp32 : narrow};
}

float* floats(const at::Tensor& x) { return x.data_ptr<float>(); }
std::int64_t* integers(const at::Tensor& x) { return x.data_ptr<std::int64_t>(); }
std::int64_t row_count(const at::Tensor& x) { return x.numel() / x.size(-1); }

float number(const Operands& op, const char* name) {
  return static_cast<float>(op.attributes.number(name));
}

std::optional<Activation> activation_of(const Attributes& attributes) {
  static constexpr auto kinds = std::to_array<std::pair<std::string_view, Activation>>({
      {"gelu", Activation::gelu},
      {"gelu_tanh", Activation::gelu_tanh},
      {"relu", Activation::relu},
      {"silu", Activation::silu},
      {"tanh", Activation::tanh},
  });
  return look_up(kinds, attributes.word("kind"));
}

void gate(Operands& op, const Launch& launch) {
  launch(Gate{.kind = *activation_of(op.attributes),
              .g = values(op.in[0]),
              .x = values(op.in[1]),
              .y = values(op.out[0]),
              .count = op.in[0].numel()});
}

void gate_grad(Operands& op, const Launch& launch) {
  launch(GateGrad{.kind = *activation_of(op.attributes),
                  .dy = values(op.in[0]),
                  .g = values(op.in[1]),
                  .x = values(op.in[2]),
                  .dg = values(op.out[0]),
                  .dx = values(op.out[1]),
                  .count = op.in[0].numel()});
}

void rope(Operands& op, const Launch& launch) {
  const std::vector<double>& exact = op.attributes.numbers("frequencies");
  const at::Tensor frequencies =
      plain::to_device(std::vector<float>(exact.begin(), exact.end()), op.in[0].device());
  const float scale = number(op, "scale");
  launch(Rope{.x = values(op.in[0]),
              .y = values(op.out[0]),
              .frequencies = values(frequencies),
              .positions = integers(op.in[1]),
              .tokens = op.in[1].numel(),
              .heads = op.in[0].size(2),
              .half = op.in[0].size(3) / 2,
              .cosine_scale = scale,
              .sine_scale = op.attributes.flag("inverse") ? -scale : scale});
}

void dropout(Operands& op, const Launch& launch) {
  const std::vector<Extent>& dims = op.call.inputs[0].dims;
  const auto from_end = [&](std::size_t back) -> SplitExtent {
    if (back + 1 >= dims.size()) return {};
    const Extent& extent = dims[dims.size() - 1 - back];
    return {.size = extent.size,
            .whole = extent.whole,
            .first_begin = extent.first(),
            .first_size = extent.ranges.front().size(),
            .second_begin = extent.ranges.back().begin};
  };
  const SplitExtent last = from_end(0);
  launch(DropElements{.x = values(op.in[0]),
                      .y = values(op.out[0]),
                      .noise = integers(op.in[1]),
                      .salt = op.attributes.integer("salt"),
                      .mask = Dropout(op.attributes.number("rate")),
                      .outer = from_end(2),
                      .inner = from_end(1),
                      .last = last,
                      .rows = op.in[0].numel() / last.size,
                      .width = last.size});
}

template <bool is_centered>
void norm(Operands& op, const Launch& launch) {
  launch(Norm{.first = values(op.optional(op.call.inputs.size())),
              .second = values(op.optional(op.call.inputs.size() + 1)),
              .x = values(op.in[0]),
              .w = values(op.in[1]),
              .b = is_centered ? values(op.in[2]) : Values(),
              .y = values(op.out[0]),
              .mean = is_centered ? floats(op.out[1]) : nullptr,
              .rstd = floats(op.out[is_centered ? 2 : 1]),
              .eps = number(op, "eps"),
              .rows = row_count(op.in[0]),
              .width = op.in[0].size(-1)});
}

template <bool is_centered>
void norm_grad(Operands& op, const Launch& launch) {
  NormWeightGrad weights{.dy = values(op.in[0]),
                         .x = values(op.in[1]),
                         .mean = is_centered ? floats(op.in[3]) : nullptr,
                         .rstd = floats(op.in.back()),
                         .rows = row_count(op.in[0]),
                         .width = op.in[0].size(-1)};
  const at::Tensor parts =
      op.in[0].new_empty({is_centered ? 2 : 1, weights.groups(), weights.width}, at::kFloat);
  weights.dw_parts = values(parts[0]);
  if (is_centered) weights.db_parts = values(parts[1]);
  launch(weights);

  launch(NormGrad{.dy = weights.dy,
                  .x = weights.x,
                  .w = values(op.in[2]),
                  .dx = values(op.out[0]),
                  .mean = weights.mean,
                  .rstd = weights.rstd,
                  .rows = weights.rows,
                  .width = weights.width});
  const at::Tensor sums = parts.sum(1);
  for (std::int64_t i = 0; i < sums.size(0); ++i) op.store(1 + i, sums[i]);
}

void log_sum_exp(Operands& op, const Launch& launch) {
  launch(LogSumExp{.logits = values(op.in[0]),
                   .lse = floats(op.out[0]),
                   .rows = row_count(op.in[0]),
                   .width = op.in[0].size(-1)});
}

void cross_entropy(Operands& op, const Launch& launch) {
  const at::Tensor losses = op.in[1].new_empty({row_count(op.in[0])});
  launch(CrossEntropy{.logits = values(op.in[0]),
                      .dlogits = values(op.out[1]),
                      .lse = floats(op.in[1]),
                      .labels = integers(op.in[2]),
                      .weight = floats(op.in[3]),
                      .losses = floats(losses),
                      .parts = op.in[1].size(0),
                      .first_word = op.call.inputs[0].dims.back().first(),
                      .rows = losses.numel(),
                      .width = op.in[0].size(-1)});
  op.store(0, losses.sum());
}

void adamw(Operands& op, const Launch& launch) {
  const double beta1 = op.attributes.number("beta1");
  const double beta2 = op.attributes.number("beta2");
  const at::Tensor room = op.in[0].new_empty({sizeof(AdamWCoefficients)}, at::kByte);
  auto* coefficients = static_cast<AdamWCoefficients*>(room.data_ptr());

  launch(PrepareAdamW{.rate = floats(op.in[2]),
                      .update = floats(op.in[3]),
                      .beta1 = beta1,
                      .beta2 = beta2,
                      .weight_decay = op.attributes.number("weight_decay"),
                      .coefficients = coefficients});
  launch(AdamW{.grad = values(op.in[0]),
               .weight = values(op.out[0]),
               .exp_avg = values(op.out[1]),
               .exp_avg_sq = values(op.out[2]),
               .factor = floats(op.in[1]),
               .coefficients = coefficients,
               .first_share = static_cast<float>(1 - beta1),
               .second_share = static_cast<float>(1 - beta2),
               .beta2 = static_cast<float>(beta2),
               .eps = number(op, "eps"),
               .count = op.in[0].numel()});
}

bool fits_dropout(const std::vector<Extent>& dims) {
  return dims.size() <= 4 &&
         std::ranges::all_of(dims, [](const Extent& extent) { return extent.ranges.size() <= 2; });
}

}  // namespace

OwnKernel find_own_kernel(std::string_view op, const Call& call) {
  static constexpr auto kernels = std::to_array<std::pair<std::string_view, OwnKernel>>({
      {"adamw", adamw},
      {"cross_entropy", cross_entropy},
      {"dropout", dropout},
      {"gate", gate},
      {"gate_grad", gate_grad},
      {"layer_norm", norm<true>},
      {"layer_norm_grad", norm_grad<true>},
      {"log_sum_exp", log_sum_exp},
      {"rms_norm", norm<false>},
      {"rms_norm_grad", norm_grad<false>},
      {"rope", rope},
  });
  if (op == "dropout" && !fits_dropout(call.inputs[0].dims)) return nullptr;
  if ((op == "gate" || op == "gate_grad") && !activation_of(call.attributes)) return nullptr;
  return look_up(kernels, op).value_or(nullptr);
}

}  // namespace plait::fused
