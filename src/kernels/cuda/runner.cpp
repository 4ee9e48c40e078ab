#include "kernels/cuda/runner.h"

#include <ATen/ops/add.h>
#include <ATen/ops/arange.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/own_kernels.h"

namespace plait::fused {
namespace {

using plain::Operands;

// A kernel is tried once for each activation and mix of types, which take different branches.
std::string trial_name(std::string_view op, const Call& call) {
  std::string name(op);
  if (op == "gate" || op == "gate_grad") name += " with " + call.attributes.word("kind");
  return text("{} from {} to {}", name, name_of(call.inputs[0].dtype),
              name_of(call.outputs[op == "cross_entropy" || op == "adamw" ? 1 : 0].dtype));
}

bool overlap(const at::Tensor& a, const at::Tensor& b) {
  const auto bytes_of = [](const at::Tensor& x) {
    const auto begin = reinterpret_cast<std::int64_t>(x.data_ptr());
    return Range{begin, begin + static_cast<Bytes>(x.nbytes())};
  };
  return !intersect(bytes_of(a), bytes_of(b)).empty();
}

// A dense tensor as an operand of another call.
Tensor operand(const at::Tensor& x, DType dtype = DType::fp32, bool accumulate = false) {
  Tensor tensor{
      .data = static_cast<std::byte*>(x.data_ptr()), .dtype = dtype, .accumulate = accumulate};
  for (const std::int64_t size : x.sizes()) tensor.dims.push_back({size, size, {{0, size}}});
  return tensor;
}

}  // namespace

Runner::Runner(at::Device device, bool has_flash, Launch launch, Warn warn)
    : device_(device),
      has_flash_(has_flash),
      launch_(std::move(launch)),
      trials_(std::move(warn)) {}

void Runner::run(std::string_view op, const Call& call) {
  const auto choose = [&](Operands& operands) {
    if (can_join_sum(op, operands)) return add_and_normalize(op, operands);
    flush();

    if (op == "add" && operands.in[0].sizes() == operands.in[1].sizes()) {
      held_ = {.first = operands.in[0], .second = operands.in[1], .total = operands.out[0]};
    } else if (op == "head_loss") {
      head_loss(operands);
    } else if (op == "adamw") {
      adamw(operands);
    } else if (find_own_kernel(op, call) != nullptr) {
      run_own(op, operands);
    } else {
      find_kernel(op, has_flash_)(operands);
    }
  };
  plain::run(choose, op, call, device_);
}

void Runner::flush() {
  if (std::optional<Sum> sum = std::exchange(held_, std::nullopt)) {
    const c10::InferenceMode no_autograd;
    at::add_out(sum->total, sum->first, sum->second);
  }
}

// The terms' memory may have been freed and given to the norm's outputs, and one row's crew would
// then overwrite what another's has yet to read. Only `y` in the very place of a term is safe.
bool Runner::can_join_sum(std::string_view op, const Operands& operands) const {
  if (!held_ || (op != "layer_norm" && op != "rms_norm")) return false;
  const at::Tensor& x = operands.in[0];
  if (x.data_ptr() != held_->total.data_ptr() || x.sizes() != held_->total.sizes()) return false;

  for (const at::Tensor& term : {held_->first, held_->second}) {
    for (std::size_t output = 0; output < operands.out.size(); ++output) {
      const at::Tensor& result = operands.out[output];
      const bool replaces =
          output == 0 && result.data_ptr() == term.data_ptr() && result.nbytes() == term.nbytes();
      if (!replaces && overlap(term, result)) return false;
    }
  }
  return true;
}

void Runner::add_and_normalize(std::string_view op, Operands& operands) {
  const Sum sum = *std::exchange(held_, std::nullopt);
  operands.in.insert(operands.in.end(), {sum.first, sum.second});
  operands.out.push_back(sum.total);

  const auto own = [&](Operands& all) { find_own_kernel(op, all.call)(all, launch_); };
  const auto reference = [&](Operands& all) {
    at::add_out(all.out.back(), all.in[all.in.size() - 2], all.in.back());
    plain::find_kernel(op)(all);
  };
  trials_.run("add and " + trial_name(op, operands.call), own, reference, operands);
}

void Runner::run_own(std::string_view op, Operands& operands) {
  const auto own = [&](Operands& all) { find_own_kernel(op, all.call)(all, launch_); };
  trials_.run(trial_name(op, operands.call), own, find_kernel(op, has_flash_), operands);
}

// It is tried on made-up state. A first update's moments are all zero, its change of a weight is
// within the tolerance, and copies of the real state might not fit.
void Runner::adamw(Operands& operands) {
  if (!trials_.is_decided(trial_name("adamw", operands.call))) {
    const at::Tensor ramp = at::arange(4099, operands.in[0].options());
    const auto scalar = [&](double value) { return ramp.new_full({}, value); };
    const at::ScalarType moments = operands.out[1].scalar_type();

    Operands sample = operands;
    sample.in = {ramp.sin(), scalar(0.5), scalar(0.25), scalar(3)};
    sample.out = {ramp.cos(), (ramp * 2).sin().to(moments), (ramp.cos() + 1.5).to(moments)};
    run_own("adamw", sample);
  }
  run_own("adamw", operands);
}

// The plain kernel's products, with `log_sum_exp` and `cross_entropy` between them.
void Runner::head_loss(Operands& operands) {
  const at::Tensor x = plain::as_rows(operands.in[0]);
  const at::Tensor& head = operands.in[1];
  const at::Tensor labels = operands.in[2].flatten();
  const std::vector<at::Tensor>& out = operands.out;
  const at::Tensor loss = operands.running_sum(0);
  const at::Tensor dhead = out.size() > 2 ? operands.running_sum(2) : at::Tensor();
  const at::Tensor dbias = out.size() > 3 ? operands.running_sum(3) : at::Tensor();

  // Tensor cores need aligned rows, so the vocabulary is padded with words that have no chance.
  const std::int64_t words = head.size(0);
  const std::int64_t most_rows = std::min(x.size(0), 2048 / x.element_size());
  const at::Tensor all_logits = x.new_empty({most_rows, round_up(words, 8)}, at::kFloat);
  const at::Tensor all_dlogits = x.new_empty(all_logits.sizes());
  const at::Tensor lse = all_logits.new_empty({1, most_rows});
  all_logits.slice(1, words).fill_(-std::numeric_limits<double>::infinity());

  // Leaves the logits' gradient in the first rows of `all_dlogits`.
  const auto score = [&](const at::Tensor& inputs, const at::Tensor& wanted,
                         const at::Tensor& sum) {
    const std::int64_t rows = inputs.size(0);
    const at::Tensor logits = all_logits.narrow(0, 0, rows);
    const Tensor sums = operand(lse.narrow(1, 0, rows));
    plain::multiply(logits.narrow(1, 0, words), inputs, head.t(), operands.optional(4));
    run("log_sum_exp", {operands.attributes, {operand(logits)}, {sums}});
    run("cross_entropy",
        {operands.attributes,
         {operand(logits), sums, operand(wanted, DType::int64), operand(operands.in[3])},
         {operand(sum, DType::fp32, /*accumulate=*/true),
          operand(all_dlogits.narrow(0, 0, rows), operands.call.inputs[0].dtype)}});
  };

  // The trials hold several copies of the logits, so they get a few rows, all with labels.
  if (!std::exchange(has_tried_loss_, true)) {
    const std::int64_t rows = std::min<std::int64_t>(most_rows, 64);
    score(x.narrow(0, 0, rows), at::arange(rows, labels.options()) % words, loss.new_zeros({}));
  }

  for (std::int64_t begin = 0; begin < x.size(0); begin += most_rows) {
    const std::int64_t rows = std::min(most_rows, x.size(0) - begin);
    const auto chunk = [&](const at::Tensor& all) { return all.narrow(0, begin, rows); };
    score(chunk(x), chunk(labels), loss);

    const at::Tensor dlogits = all_dlogits.narrow(0, 0, rows).narrow(1, 0, words);
    if (out.size() > 1) plain::multiply(chunk(plain::as_rows(out[1])), dlogits, head, {});
    if (dhead.defined()) plain::multiply(dhead, dlogits.t(), chunk(x), dhead);
    if (dbias.defined()) dbias.add_(dlogits.sum(0, /*keepdim=*/false, at::kFloat));
  }
}

}  // namespace plait::fused
