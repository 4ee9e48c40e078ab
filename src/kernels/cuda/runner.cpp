#include "kernels/cuda/runner.h"

#include <ATen/ops/add.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/error.h"
#include "kernels/aten/kernels.h"
#include "kernels/cuda/head_loss.h"
#include "kernels/cuda/own_kernels.h"
#include "kernels/cuda/samples.h"

namespace plait::fused {
namespace {

using plain::Operands;

DType compute_type(std::string_view op, const Call& call) {
  return call.inputs[op == "embedding_grad" ? 1 : 0].dtype;
}

// A kernel is tried once for each activation and mix of types, which take different branches.
std::string trial_name(std::string_view op, const Call& call) {
  std::string name(op);
  if (call.attributes.all().contains("kind")) name += " with " + call.attributes.word("kind");
  return text("{} from {} to {}", name, name_of(compute_type(op, call)),
              name_of(call.outputs[op == "cross_entropy" || op == "adamw" ? 1 : 0].dtype));
}

bool overlap(const at::Tensor& a, const at::Tensor& b) {
  const auto bytes_of = [](const at::Tensor& x) {
    const auto begin = reinterpret_cast<std::int64_t>(x.data_ptr());
    return Range{begin, begin + static_cast<Bytes>(x.nbytes())};
  };
  return !intersect(bytes_of(a), bytes_of(b)).empty();
}

bool feeds_norm(const HeldCall& add, const HeldCall& norm) {
  return add.op == "add" && (norm.op == "layer_norm" || norm.op == "rms_norm") &&
         norm.inputs[0].data == add.outputs[0].data &&
         norm.inputs[0].count() == add.outputs[0].count() &&
         norm.inputs[0].count() == add.inputs[1].count();
}

// The terms' memory may have been freed and given to the norm's outputs, and one row's crew would
// then overwrite what another's has yet to read. Only `y` in the very place of a term is safe.
bool can_join(const Operands& add, const Operands& norm) {
  for (const at::Tensor& term : add.in) {
    for (std::size_t output = 0; output < norm.out.size(); ++output) {
      const at::Tensor& result = norm.out[output];
      const bool replaces =
          output == 0 && result.data_ptr() == term.data_ptr() && result.nbytes() == term.nbytes();
      if (!replaces && overlap(term, result)) return false;
    }
  }
  return true;
}

// The reference for a `cross_entropy` that works out its `lse`.
void whole_cross_entropy(Operands& op) {
  Operands completed = op;
  completed.in[1] = plain::wide(op.in[0]).logsumexp(-1).unsqueeze(0);
  plain::cross_entropy(completed);
}

}  // namespace

Runner::Runner(at::Device device, AttentionSupport support, Launch launch, const Warn& warn)
    : device_(device), attention_(support, warn), launch_(std::move(launch)), trials_(warn) {}

bool Runner::can_replay(std::string_view op, const Call& call) {
  static constexpr auto of_aten =
      std::to_array<std::string_view>({"add", "clip", "copy", "embedding", "matmul", "scale"});
  if (op.starts_with("attention")) return false;  // it reads the host's spans, and uploads tables
  return std::ranges::count(of_aten, op) > 0 || find_own_kernel(op, call) != nullptr;
}

void Runner::run(std::string_view op, const Call& call) {
  plain::run([&](Operands& operands) { choose(op, operands); }, op, call, device_);
}

bool Runner::run_stretch(std::span<const HeldCall> calls) {
  const std::int64_t doubts = trials_.doubts();
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (i + 1 == calls.size() || !feeds_norm(calls[i], calls[i + 1])) {
      run(calls[i].op, calls[i].call());
      continue;
    }
    const Call add = calls[i].call();
    const HeldCall& next = calls[++i];
    plain::run([&](Operands& norm) { add_and_normalize(next.op, norm, Operands(add, device_)); },
               next.op, next.call(), device_);
  }
  return trials_.doubts() == doubts;
}

void Runner::choose(std::string_view op, Operands& operands) {
  if (op == "attention" && attention_.try_forward(operands)) return;
  if (op == "attention_grad" && attention_.try_backward(operands)) return;
  if (op == "head_loss") {
    const auto own = [&](Operands& all) {
      find_own_kernel("cross_entropy", all.call)(all, launch_);
    };
    const std::string name = text("the loss of {} logits", name_of(operands.call.inputs[0].dtype));
    return head_loss(operands, !trials_.is_decided(name),
                     [&](Operands& chunk) { trials_.run(name, own, whole_cross_entropy, chunk); });
  }

  if (find_own_kernel(op, operands.call) == nullptr) return plain::find_kernel(op)(operands);
  if (has_sample(op) && !trials_.is_decided(trial_name(op, operands.call))) {
    with_sample(op, compute_type(op, operands.call), operands,
                [&](Operands& sample) { run_own(op, sample); });
  }
  run_own(op, operands);
}

void Runner::add_and_normalize(std::string_view op, Operands& norm, const Operands& add) {
  if (at::Tensor total = add.out[0]; !can_join(add, norm)) {
    at::add_out(total, add.in[0], add.in[1]);
    return run_own(op, norm);
  }
  for (const at::Tensor& term : add.in) norm.in.push_back(term.view_as(norm.in[0]));
  norm.out.push_back(norm.in[0]);

  const auto own = [&](Operands& all) { find_own_kernel(op, all.call)(all, launch_); };
  const auto reference = [&](Operands& all) {
    at::add_out(all.out.back(), all.in[all.in.size() - 2], all.in.back());
    plain::find_kernel(op)(all);
  };
  trials_.run("add and " + trial_name(op, norm.call), own, reference, norm);
}

void Runner::run_own(std::string_view op, Operands& operands) {
  const auto own = [&](Operands& all) { find_own_kernel(op, all.call)(all, launch_); };
  trials_.run(trial_name(op, operands.call), own, plain::find_kernel(op), operands);
}

}  // namespace plait::fused
