#include "kernels/cuda/own_kernels.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/cuda/own_attention.h"
#include "kernels/cuda/own_operands.h"
#include "kernels/cuda/own_sums.h"

namespace plait::fused {
namespace {

using plain::Operands;

template <typename T, std::size_t size>
std::optional<T> look_up(const std::array<std::pair<std::string_view, T>, size>& table,
                         std::string_view name) {
  const auto found = std::ranges::find(table, name, &std::pair<std::string_view, T>::first);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

float number(const Operands& op, const char* name) {
  return static_cast<float>(op.attributes.number(name));
}

std::optional<Activation> activation_of(const Attributes& attributes) {
  return parse_activation(attributes.word("kind"));
}

// For a body that takes its operands as flat arrays, like the first.
Format flat_format(const Operands& op) { return format_of(op, op.in[0], op.in[0].numel()); }

// For one that takes them by rows.
Format row_format(const Operands& op) { return format_of(op, op.in[0], op.in[0].size(-1)); }

void activate(Operands& op, const Launch& launch) {
  launch(Activate{.kind = *activation_of(op.attributes),
                  .x = values(op.in[0]),
                  .y = values(op.out[0]),
                  .count = op.in[0].numel()},
         flat_format(op));
}

void activate_grad(Operands& op, const Launch& launch) {
  launch(ActivateGrad{.kind = *activation_of(op.attributes),
                      .dy = values(op.in[0]),
                      .x = values(op.in[1]),
                      .dx = values(op.out[0]),
                      .count = op.in[0].numel()},
         flat_format(op));
}

void gate(Operands& op, const Launch& launch) {
  launch(Gate{.kind = *activation_of(op.attributes),
              .g = values(op.in[0]),
              .x = values(op.in[1]),
              .y = values(op.out[0]),
              .count = op.in[0].numel()},
         flat_format(op));
}

void gate_grad(Operands& op, const Launch& launch) {
  launch(GateGrad{.kind = *activation_of(op.attributes),
                  .dy = values(op.in[0]),
                  .g = values(op.in[1]),
                  .x = values(op.in[2]),
                  .dg = values(op.out[0]),
                  .dx = values(op.out[1]),
                  .count = op.in[0].numel()},
         flat_format(op));
}

template <bool joins>
void restack(Operands& op, const Launch& launch) {
  const at::Tensor& whole = joins ? op.out[0] : op.in[0];
  const std::vector<at::Tensor>& pieces = joins ? op.in : op.out;
  const std::int64_t width = whole.flatten(0, op.attributes.integer("dim"))[0].numel();

  Restack body{.whole = values(whole),
               .pieces = static_cast<int>(pieces.size()),
               .joins = joins,
               .lines = whole.numel() / width,
               .width = width};
  std::ranges::transform(pieces, body.piece.begin(), values);
  launch(body, format_of(op, whole, width));
}

void rope(Operands& op, const Launch& launch) {
  const float scale = number(op, "scale");
  Rope body{.x = values(op.in[0]),
            .y = values(op.out[0]),
            .positions = integers(op.in[1]),
            .heads = op.in[0].size(2),
            .cosine_scale = scale,
            .sine_scale = op.attributes.flag("inverse") ? -scale : scale,
            .lines = op.in[1].numel(),
            .width = op.in[0].size(3) / 2};
  std::ranges::copy(op.attributes.numbers("frequencies"), body.frequencies.begin());
  launch(body, format_of(op, op.in[0], body.width));
}

void dropout(Operands& op, const Launch& launch) {
  const std::vector<Extent>& dims = op.call.inputs[0].dims;
  const auto from_end = [&](std::size_t back) {
    return back + 1 < dims.size() ? split_extent(dims[dims.size() - 1 - back]) : SplitExtent();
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
                      .width = last.size},
         format_of(op, op.in[0], last.size));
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
              .width = op.in[0].size(-1)},
         row_format(op));
}

template <bool is_centered>
void norm_grad(Operands& op, const Launch& launch) {
  const NormGrad body{.dy = values(op.in[0]),
                      .x = values(op.in[1]),
                      .w = values(op.in[2]),
                      .dx = values(op.out[0]),
                      .mean = is_centered ? floats(op.in[3]) : nullptr,
                      .rstd = floats(op.in.back()),
                      .rows = row_count(op.in[0]),
                      .width = op.in[0].size(-1)};
  sum_columns(op, 1,
              {.dy = body.dy,
               .x = body.x,
               .mean = body.mean,
               .rstd = body.rstd,
               .terms = body.rows,
               .width = body.width},
              launch);
  launch(body, row_format(op));
}

void sum(Operands& op, const Launch& launch) {
  const std::int64_t width = op.out[0].numel();
  sum_columns(op, 0, {.dy = values(op.in[0]), .terms = op.in[0].numel() / width, .width = width},
              launch);
}

void total(Operands& op, const Launch& launch) {
  sum_elements(op, op.in[0], op.attributes.flag("squared"), launch);
}

void log_sum_exp(Operands& op, const Launch& launch) {
  launch(LogSumExp{.logits = values(op.in[0]),
                   .lse = floats(op.out[0]),
                   .rows = row_count(op.in[0]),
                   .width = op.in[0].size(-1)},
         row_format(op));
}

void cross_entropy(Operands& op, const Launch& launch) {
  const at::Tensor losses = op.in[3].new_empty({row_count(op.in[0])});
  launch(CrossEntropy{.logits = values(op.in[0]),
                      .dlogits = values(op.out[1]),
                      .lse = floats(op.in[1]),
                      .labels = integers(op.in[2]),
                      .weight = floats(op.in[3]),
                      .losses = floats(losses),
                      .parts = op.in[1].size(0),
                      .first_word = op.call.inputs[0].dims.back().first(),
                      .rows = losses.numel(),
                      .width = op.in[0].size(-1)},
         row_format(op));
  sum_elements(op, losses, /*squared=*/false, launch);
}

void adamw(Operands& op, const Launch& launch) {
  launch(AdamW{.grad = floats(op.in[0]),
               .weight = floats(op.out[0]),
               .exp_avg = values(op.out[1]),
               .exp_avg_sq = values(op.out[2]),
               .factor = floats(op.in[1]),
               .rate = floats(op.in[2]),
               .update = floats(op.in[3]),
               .beta1 = Decay(op.attributes.number("beta1")),
               .beta2 = Decay(op.attributes.number("beta2")),
               .eps = number(op, "eps"),
               .weight_decay = number(op, "weight_decay"),
               .count = op.in[0].numel()},
         format_of(op, op.out[1], op.in[0].numel()));
}

void sgd(Operands& op, const Launch& launch) {
  launch(Sgd{.grad = floats(op.in[0]),
             .weight = floats(op.out[0]),
             .factor = floats(op.in[1]),
             .rate = floats(op.in[2]),
             .weight_decay = number(op, "weight_decay"),
             .count = op.in[0].numel()},
         flat_format(op));
}

bool has_two_ranges_at_most(const Tensor& x) {
  return std::ranges::all_of(x.dims, [](const Extent& dim) { return dim.ranges.size() <= 2; });
}

bool is_within_limits(std::string_view op, const Call& call) {
  const Tensor& x = call.inputs[0];
  if (op == "embedding_grad") return true;
  if (x.dtype == DType::int64) return false;
  if (op.starts_with("attention")) return std::ranges::all_of(call.inputs, has_two_ranges_at_most);
  if (op.starts_with("activate") || op.starts_with("gate")) {
    return activation_of(call.attributes).has_value();
  }
  if (op.ends_with("stack")) {
    return std::max(call.inputs.size(), call.outputs.size()) <= Restack::most_pieces;
  }
  if (op == "dropout") return x.dims.size() <= 4 && has_two_ranges_at_most(x);
  if (op == "rope") return call.attributes.numbers("frequencies").size() <= Rope::most_angles;
  return op != "sum" || call.outputs[0].dtype == DType::fp32;
}

}  // namespace

OwnKernel find_own_kernel(std::string_view op, const Call& call) {
  static constexpr auto kernels = std::to_array<std::pair<std::string_view, OwnKernel>>({
      {"activate", activate},
      {"activate_grad", activate_grad},
      {"adamw", adamw},
      {"attention", attention_by_blocks},
      {"attention_grad", attention_grad_by_blocks},
      {"cross_entropy", cross_entropy},
      {"dropout", dropout},
      {"embedding_grad", embedding_grad},
      {"gate", gate},
      {"gate_grad", gate_grad},
      {"layer_norm", norm<true>},
      {"layer_norm_grad", norm_grad<true>},
      {"log_sum_exp", log_sum_exp},
      {"rms_norm", norm<false>},
      {"rms_norm_grad", norm_grad<false>},
      {"rope", rope},
      {"sgd", sgd},
      {"stack", restack<true>},
      {"sum", sum},
      {"total", total},
      {"unstack", restack<false>},
  });
  const std::optional<OwnKernel> kernel = look_up(kernels, op);
  return kernel && is_within_limits(op, call) ? *kernel : nullptr;
}

}  // namespace plait::fused
