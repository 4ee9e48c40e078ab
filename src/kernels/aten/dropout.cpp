#include "kernels/aten/dropout.h"

#include <ATen/ops/mul.h>

#include "kernels/aten/kernels.h"
#include "kernels/dropout.h"

namespace plait::plain {
namespace {

// ATen's shift copies the sign bit, so this clears the copies.
at::Tensor shift_right(const at::Tensor& x, std::int64_t bits) {
  const std::int64_t kept = (8 * x.element_size()) - bits;
  return x.bitwise_right_shift(bits).bitwise_and_((std::int64_t{1} << kept) - 1);
}

at::Tensor xor_shift(const at::Tensor& x, std::int64_t bits) {
  return shift_right(x, bits).bitwise_xor_(x);
}

constexpr std::int64_t as_signed(std::uint64_t word) { return static_cast<std::int64_t>(word); }

at::Tensor mix(const at::Tensor& words) {
  at::Tensor x = xor_shift(words, 30).mul_(as_signed(0xBF58476D1CE4E5B9ULL));
  x = xor_shift(x, 27).mul_(as_signed(0x94D049BB133111EBULL));
  return xor_shift(x, 31);
}

// A draw for each element. Every index is hashed in by itself, so no size plays a part.
at::Tensor nested_draws(const Operands& op, const at::Tensor& noise) {
  at::Tensor keys = row_keys(noise, op.attributes.integer("salt"));
  at::Tensor indices = noise.new_zeros({1});
  for (const Extent& extent : std::span(op.call.outputs[0].dims).subspan(1)) {
    keys = random_words(keys, indices).unsqueeze(-1);
    indices = global_indices(extent, noise.device());
  }
  return dropout_draws(keys, indices);
}

}  // namespace

at::Tensor random_words(const at::Tensor& keys, const at::Tensor& counters) {
  return mix(mix(keys) + (counters + 1) * as_signed(0x9E3779B97F4A7C15ULL));
}

at::Tensor row_keys(const at::Tensor& noise, std::int64_t salt) {
  return random_words(noise, noise.new_full({1}, salt));
}

at::Tensor dropout_draws(const at::Tensor& keys, const at::Tensor& indices) {
  const at::Tensor low = keys.to(at::kInt);
  const at::Tensor high = keys.bitwise_right_shift(32).to(at::kInt);

  at::Tensor x = (indices.to(at::kInt) * as_signed(dropout_step) + low).bitwise_xor_(high);
  x = xor_shift(x, 16).mul_(as_signed(dropout_first_multiplier));
  x = xor_shift(x, 15).mul_(as_signed(dropout_second_multiplier));
  return shift_right(x, 32 - dropout_bits);
}

at::Tensor dropout_factors(const at::Tensor& keys, const at::Tensor& indices, double rate) {
  const Dropout dropout(rate);
  return wide(dropout_draws(keys, indices) >= as_signed(dropout.threshold)).mul_(dropout.gain);
}

void dropout(Operands& op) {
  const at::Tensor& noise = op.in[1];
  const std::vector<Extent>& dims = op.call.inputs[0].dims;

  at::Tensor keys = row_keys(noise, op.attributes.integer("salt"));
  at::Tensor indices = noise.new_zeros({1});
  for (const Extent& extent : std::span(dims).subspan(1)) {
    keys = keys.unsqueeze(-1);
    indices = indices.unsqueeze(-1) * extent.whole + global_indices(extent, noise.device());
  }
  at::mul_out(op.out[0], op.in[0], dropout_factors(keys, indices, op.attributes.number("rate")));
}

void nested_dropout(Operands& op) {
  const Dropout dropout(op.attributes.number("rate"));
  const at::Tensor kept = nested_draws(op, op.in[1]) >= as_signed(dropout.threshold);
  at::mul_out(op.out[0], op.in[0], wide(kept).mul_(dropout.gain));
}

// With one bit less than a draw has, the middle of every interval is an fp32 number within (0, 1).
void uniform(Operands& op) {
  const at::Tensor odd = nested_draws(op, op.in[0]).bitwise_or_(1);
  op.store(0, wide(odd).mul_(std::ldexp(1.0, -dropout_bits)));
}

}  // namespace plait::plain
