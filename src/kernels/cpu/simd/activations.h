// Activations and gates.

#include <numbers>
#include <string>

#include "base/activation.h"
#include "base/error.h"
#include "kernels/cpu/simd/functions.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

inline Activation activation_of(const Call& call) {
  const std::string& kind = call.attributes.word("kind");
  if (const std::optional<Activation> known = parse_activation(kind)) return *known;
  fail("there is no activation '{}'; use gelu, gelu_tanh, relu, silu or tanh", kind);
}

// A function and its derivative. The compiler drops the one that a kernel does not read.
struct Curve {
  Vector value;
  Vector slope;
};

// x Φ(x), with Abramowitz and Stegun's formula 26.2.17 for Φ, which is within 7.5e-8.
HWY_INLINE Curve gelu(Vector x) {
  constexpr auto peak_density = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const Vector density = splat(peak_density) * exponential(splat(-0.5F) * x * x);
  const Vector t = splat(1) / polynomial(hn::Abs(x), 1, 0.2316419F);
  const Vector tail =
      density * t *
      polynomial(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
  const Vector below = hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
  return {.value = x * below, .slope = hn::MulAdd(x, density, below)};
}

// x σ(u), given u and its derivative.
HWY_INLINE Curve self_gated(Vector x, Vector u, Vector du) {
  const Vector open = sigmoid(u);
  const Vector value = x * open;
  return {.value = value, .slope = hn::MulAdd(value * (splat(1) - open), du, open)};
}

// (1 + tanh(u)) / 2 is σ(2u).
HWY_INLINE Curve gelu_tanh(Vector x) {
  constexpr auto linear_factor =
      static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr float cubic_factor = linear_factor * 0.044715F;
  return self_gated(x, x * polynomial(x * x, linear_factor, cubic_factor),
                    polynomial(x * x, linear_factor, 3 * cubic_factor));
}

HWY_INLINE Curve relu(Vector x) {
  const auto off = x <= splat(0);
  return {.value = hn::IfThenZeroElse(off, x), .slope = hn::IfThenZeroElse(off, splat(1))};
}

// 2σ(2x) - 1 cancels near zero, where the series takes over.
HWY_INLINE Curve hyperbolic_tangent(Vector x) {
  const Vector near = x * polynomial(x * x, 1, -1.F / 3, 2.F / 15, -17.F / 315);
  const Vector far = polynomial(sigmoid(x + x), -1, 2);
  const Vector value = hn::IfThenElse(hn::Abs(x) < splat(0.2F), near, far);
  return {.value = value, .slope = hn::NegMulAdd(value, value, splat(1))};
}

HWY_INLINE Curve curve(Activation kind, Vector x) {
  switch (kind) {
    case Activation::gelu: return gelu(x);
    case Activation::gelu_tanh: return gelu_tanh(x);
    case Activation::relu: return relu(x);
    case Activation::silu: return self_gated(x, x, splat(1));
    default: return hyperbolic_tangent(x);
  }
}

inline void activate(Context& context, const Call& call) {
  const Activation kind = activation_of(call);
  const Elements x = call.inputs[0];
  const Elements y = call.outputs[0];
  for_lanes(context.team, call.inputs[0].count(),
            [=](Lanes at) { at.store(y, curve(kind, at.load(x)).value); });
}

inline void activate_grad(Context& context, const Call& call) {
  const Activation kind = activation_of(call);
  const Elements dy = call.inputs[0];
  const Elements x = call.inputs[1];
  const Elements dx = call.outputs[0];
  for_lanes(context.team, call.inputs[0].count(),
            [=](Lanes at) { at.store(dx, at.load(dy) * curve(kind, at.load(x)).slope); });
}

inline void gate(Context& context, const Call& call) {
  const Activation kind = activation_of(call);
  const Elements g = call.inputs[0];
  const Elements x = call.inputs[1];
  const Elements y = call.outputs[0];
  for_lanes(context.team, call.inputs[0].count(),
            [=](Lanes at) { at.store(y, curve(kind, at.load(g)).value * at.load(x)); });
}

inline void gate_grad(Context& context, const Call& call) {
  const Activation kind = activation_of(call);
  const Elements dy = call.inputs[0];
  const Elements g = call.inputs[1];
  const Elements x = call.inputs[2];
  const Elements dg = call.outputs[0];
  const Elements dx = call.outputs[1];
  for_lanes(context.team, call.inputs[0].count(), [=](Lanes at) {
    const Vector upstream = at.load(dy);
    const Curve opening = curve(kind, at.load(g));
    at.store(dg, upstream * at.load(x) * opening.slope);
    at.store(dx, upstream * opening.value);
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
