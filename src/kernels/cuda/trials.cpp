#include "kernels/cuda/trials.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace plait::fused {
namespace {

using plain::Operands;

// Whatever shares an output's memory shares that of its copy.
Operands with_copied_outputs(const Operands& op) {
  Operands trial = op;
  for (std::size_t output = 0; output < op.out.size(); ++output) {
    trial.out[output] = op.out[output].clone();
    for (std::size_t input = 0; input < op.in.size(); ++input) {
      if (op.in[input].data_ptr() != op.out[output].data_ptr()) continue;
      trial.in[input] = trial.out[output].view_as(op.in[input]);
    }
  }
  return trial;
}

// Several times what rounding explains, since a false alarm would cost speed for the whole run.
double tolerance_of(at::ScalarType type) {
  if (type == at::kBFloat16) return 0x1p-5;
  return type == at::kHalf ? 0x1p-8 : 1e-3;
}

// In slices, to keep the temporaries small.
bool is_close(const at::Tensor& actual, const at::Tensor& expected, double largest) {
  const double tolerance = tolerance_of(expected.scalar_type());
  const double least_step = expected.scalar_type() == at::kHalf ? 0x1p-23 : 0;
  const auto typical = expected.abs().mean(at::kFloat).item<double>();
  const double slack = (tolerance * typical) + (1e-6 * largest) + least_step;

  constexpr std::int64_t slice = 1 << 22;
  for (std::int64_t begin = 0; begin < expected.numel(); begin += slice) {
    const auto part = [&](const at::Tensor& all) {
      return plain::wide(all.flatten().slice(0, begin, begin + slice));
    };
    if (!part(actual).allclose(part(expected), tolerance, slack)) return false;
  }
  return true;
}

}  // namespace

void Trials::run(const std::string& name, const Kernel& own, const Kernel& reference,
                 Operands& op) {
  const auto passed = passed_.find(name);
  if (passed != passed_.end() && passed->second) return own(op);
  ++doubts_;
  if (passed != passed_.end()) return reference(op);

  Operands trial = with_copied_outputs(op);
  try {
    own(trial);
  } catch (const RunError& error) {
    reject(name, error.what());
    return reference(op);
  } catch (const c10::Error& error) {
    reject(name, error.what_without_backtrace());
    return reference(op);
  }
  reference(op);

  // Neither an overflow of fp16 nor zeros prove anything, so the next call is then tried too.
  bool has_zeros = false;
  for (std::size_t output = 0; output < op.out.size(); ++output) {
    const auto largest = op.out[output].abs().max().item<double>();
    if (!std::isfinite(largest)) return;
    if (!is_close(trial.out[output], op.out[output], largest)) {
      return reject(name, text("output {} differs", output));
    }
    has_zeros = has_zeros || largest == 0;
  }
  if (!has_zeros) passed_[name] = true;

  // The call must round as later ones will, or a resumed run would part from an unbroken one.
  for (std::size_t output = 0; output < op.out.size(); ++output) {
    op.out[output].copy_(trial.out[output]);
  }
}

void Trials::reject(const std::string& name, const std::string& cause) {
  passed_[name] = false;
  warn_(text("the fused kernel for {} failed its check ({}), so ATen's slower one takes its place",
             name, cause));
}

}  // namespace plait::fused
