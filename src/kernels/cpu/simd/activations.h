// Activations and gates.

#include <algorithm>
#include <array>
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

template <std::size_t count>
using Vectors = std::array<Vector, count>;

template <typename Body>
HWY_INLINE void with_activation(const Call& call, Body body) {
  using enum Activation;
  with_constant<gelu, gelu_tanh, relu, silu, tanh>(activation_of(call), body);
}

// `function` makes a vector of each output from the activation's kind and one of each input. All
// operands have one type.
template <std::size_t inputs, std::size_t outputs, typename Function>
void map_curve(Context& context, const Call& call, Function function) {
  std::array<std::byte*, inputs> from{};
  std::array<std::byte*, outputs> to{};
  std::ranges::transform(call.inputs, from.begin(), &Tensor::data);
  std::ranges::transform(call.outputs, to.begin(), &Tensor::data);

  with_activation(call, [&](auto kind) {
    with_type(call.inputs[0].dtype, [&](auto dtype) {
      for_lanes(context.team, call.inputs[0].count(), [=](Lanes at) {
        Vectors<inputs> x;
#pragma GCC unroll 3
        for (std::size_t i = 0; i < inputs; ++i) x[i] = at.load({from[i], dtype});
        const Vectors<outputs> y = function(kind, x);
#pragma GCC unroll 2
        for (std::size_t i = 0; i < outputs; ++i) at.store({to[i], dtype}, y[i]);
      });
    });
  });
}

inline void activate(Context& context, const Call& call) {
  map_curve<1, 1>(context, call, [](Activation kind, const Vectors<1>& x) {
    return Vectors<1>{curve(kind, x[0]).value};
  });
}

inline void activate_grad(Context& context, const Call& call) {
  map_curve<2, 1>(context, call, [](Activation kind, const Vectors<2>& inputs) {
    const auto& [dy, x] = inputs;
    return Vectors<1>{dy * curve(kind, x).slope};
  });
}

inline void gate(Context& context, const Call& call) {
  map_curve<2, 1>(context, call, [](Activation kind, const Vectors<2>& inputs) {
    const auto& [g, x] = inputs;
    return Vectors<1>{curve(kind, g).value * x};
  });
}

inline void gate_grad(Context& context, const Call& call) {
  map_curve<3, 2>(context, call, [](Activation kind, const Vectors<3>& inputs) {
    const auto& [dy, g, x] = inputs;
    const Curve opening = curve(kind, g);
    return Vectors<2>{dy * x * opening.slope, dy * opening.value};
  });
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
