#include "kernels/reference.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/polar.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensordot.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "kernels/attention_mask.h"
#include "kernels/dropout.h"

namespace plait::harness {
namespace {

using Tensors = std::vector<at::Tensor>;
using Integers = std::vector<std::int64_t>;

template <typename T>
at::Tensor tensor_of(std::vector<T> values, at::IntArrayRef sizes) {
  return at::from_blob(values.data(), sizes, c10::CppTypeToScalarType<T>::value).clone();
}

template <typename T>
std::vector<T> values_of(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.detach().to(c10::CppTypeToScalarType<T>::value).contiguous();
  return {dense.data_ptr<T>(), dense.data_ptr<T>() + dense.numel()};
}

Tensors leaves(const Arrays& arrays) {
  Tensors tensors;
  for (const Array& array : arrays) {
    Integers sizes;
    for (const Dim& dim : array.dims) sizes.push_back(dim.size);
    tensors.push_back(array.dtype == DType::int64
                          ? tensor_of(array.integers(), sizes)
                          : tensor_of(array.floats(), sizes).to(at::kDouble).requires_grad_());
  }
  return tensors;
}

Tensors gradients(const at::Tensor& y, const at::Tensor& dy, Tensors inputs) {
  y.backward(dy.detach());
  for (at::Tensor& input : inputs) input = input.grad();
  return inputs;
}

Integers indices(const Ranges& ranges) {
  Integers all;
  for (const Range& range : ranges) {
    for (std::int64_t i = range.begin; i < range.end; ++i) all.push_back(i);
  }
  return all;
}

at::Tensor index_tensor(const Dim& dim) { return tensor_of(indices(dim.ranges), {dim.size}); }

at::Tensor activation(const Case& test, const at::Tensor& x) {
  const std::string& kind = test.attributes.word("kind");
  if (kind == "relu") return x.relu();
  if (kind == "silu") return at::silu(x);
  if (kind == "tanh") return x.tanh();
  return at::gelu(x, kind == "gelu_tanh" ? "tanh" : "none");
}

at::Tensor product(const Case& test, const Tensors& in) {
  const auto summed = [&](const at::Tensor& x, bool first) {
    Integers dims(test.attributes.integer("depth"));
    std::iota(dims.begin(), dims.end(), first ? 0 : x.dim() - std::ssize(dims));
    return dims;
  };
  const at::Tensor y =
      at::tensordot(in[0], in[1], summed(in[0], test.attributes.flag("transpose_a")),
                    summed(in[1], !test.attributes.flag("transpose_b")));
  return in.size() > 2 ? y + in[2] : y;
}

// Looks `ids` up in the whole table, of which all but the share is zero.
at::Tensor look_up(const Case& test, const at::Tensor& ids, const at::Tensor& share,
                   const Dim& rows) {
  const at::Tensor table =
      share.new_zeros({rows.whole, share.size(1)}).index_copy(0, index_tensor(rows), share);
  return at::embedding(table, ids, test.attributes.integer("padding_row"));
}

at::Tensor rotate(const Case& test, const Tensors& in) {
  const at::Tensor frequencies =
      tensor_of(test.attributes.numbers("frequencies"), {in[0].size(3) / 2}).to(at::kFloat);
  const at::Tensor angles = (in[1].unsqueeze(2).unsqueeze(3) * frequencies).to(at::kDouble);
  const at::Tensor turn = at::polar(angles.new_full({}, test.attributes.number("scale")),
                                    test.attributes.flag("inverse") ? -angles : angles);
  const Tensors halves = in[0].chunk(2, 3);
  return at::view_as_real(at::complex(halves[0], halves[1]) * turn).transpose(3, 4);
}

// Makes the mask of the unsplit rows, and then takes the share.
at::Tensor dropout_mask(const Case& test) {
  const Dims& dims = test.inputs[0].dims;
  Integers whole{dims[0].size};
  for (std::size_t dim = 1; dim < dims.size(); ++dim) whole.push_back(dims[dim].whole);

  const Dropout dropout(test.attributes.number("rate"));
  std::vector<float> factors;
  for (const std::int64_t noise : test.inputs[1].integers()) {
    for (std::int64_t i = 0; i < c10::multiply_integers(whole) / whole[0]; ++i) {
      factors.push_back(dropout.factor(row_key(noise, test.attributes.integer("salt")), i));
    }
  }
  at::Tensor mask = tensor_of(factors, whole);
  for (std::int64_t dim = 1; dim < mask.dim(); ++dim) {
    mask = mask.index_select(dim, index_tensor(dims[dim]));
  }
  return mask;
}

// The attention inputs start at `first`. Returns o and lse.
Tensors attend(const Case& test, const Tensors& in, std::size_t first) {
  const Attributes& settings = test.attributes;
  const Dims& q_dims = test.inputs[first].dims;
  const Dims& k_dims = test.inputs[first + 1].dims;
  const Integers spans = test.inputs[first + 3].integers();
  const Integers noise = test.inputs[first + 4].integers();
  const Integers queries = indices(q_dims[1].ranges);
  const Integers keys = indices(k_dims[1].ranges);

  const Dropout dropout(settings.number("rate"));
  std::vector<double> offsets;
  std::vector<double> factors;
  for (std::size_t row = 0; row < noise.size(); ++row) {
    for (const std::int64_t head : indices(q_dims[2].ranges)) {
      for (std::size_t i = 0; i < queries.size(); ++i) {
        const std::int64_t* span = &spans[2 * ((row * queries.size()) + i)];
        const Range seen = visible_keys(queries[i], {span[0], span[1]}, settings.flag("causal"),
                                        settings.integer("window"));
        const auto key = query_key(row_key(noise[row], settings.integer("salt")), head, queries[i]);
        for (const std::int64_t j : keys) {
          offsets.push_back(j >= seen.begin && j < seen.end ? 0 : -HUGE_VAL);
          factors.push_back(dropout.factor(key, j));
        }
      }
    }
  }
  const Integers sizes{q_dims[0].size, q_dims[2].size, q_dims[1].size, k_dims[1].size};
  at::Tensor mask = tensor_of(offsets, sizes);
  if (in.size() > first + 5) {
    const at::Tensor& bias = in[first + 5];
    const std::int64_t reach = q_dims[1].whole;
    const at::Tensor buckets =
        tensor_of(reference_buckets(reach, settings.flag("causal"), bias.size(0),
                                    settings.integer("max_distance")),
                  {(2 * reach) + 1});
    const at::Tensor offset = index_tensor(k_dims[1]) - index_tensor(q_dims[1]).unsqueeze(1);
    mask = mask + at::embedding(bias, buckets.take(offset + reach)).permute({2, 0, 1});
  }

  const std::int64_t group = q_dims[2].whole / k_dims[2].whole;
  const auto per_query_head = [&](const at::Tensor& x) {
    return x.repeat_interleave(group, 2)
        .narrow(2, q_dims[2].first() - (k_dims[2].first() * group), q_dims[2].size)
        .transpose(1, 2);
  };
  const at::Tensor q = in[first].transpose(1, 2);
  const at::Tensor k = per_query_head(in[first + 1]);

  // Attending to the identity gives the probabilities, on which dropout acts.
  const double scale = settings.number("scale");
  const at::Tensor identity = at::eye(sizes[3], at::kDouble).expand({sizes[0], sizes[1], -1, -1});
  const at::Tensor p = at::scaled_dot_product_attention(q, k, identity, mask, 0, false, scale);

  // The floor is -∞ in fp32, but keeps NaN out of the gradient of a query that sees no key.
  const at::Tensor scores = (q.matmul(k.mT()) * scale + mask).clamp_min(-1e300);
  return {(p * tensor_of(factors, sizes)).matmul(per_query_head(in[first + 2])).transpose(1, 2),
          scores.logsumexp(3).transpose(1, 2)};
}

// The op takes do · o from the `o` that it is given, which was rounded to the compute type. An
// error in that product has exactly the effect of a gradient on lse, so the reference adds one.
Tensors attention_gradients(const Case& test, const Tensors& in) {
  const Tensors exact = attend(test, in, 3);
  const at::Tensor dlse = (in[0] * (exact[0] - in[1])).sum(3, /*keepdim=*/true);

  Tensors inputs{in[3], in[4], in[5]};
  if (in.size() > 8) inputs.push_back(in[8]);
  return gradients(at::cat({exact[0], exact[1].unsqueeze(3)}, 3), at::cat({in[0], dlse}, 3),
                   inputs);
}

Tensors merge(const Tensors& in) {
  const at::Tensor lse = at::stack({in[1], in[3]});
  const at::Tensor weights = lse.softmax(0).nan_to_num().unsqueeze(-1);
  return {(at::stack({in[0], in[2]}) * weights).sum(0), lse.logsumexp(0)};
}

at::Tensor losses(const at::Tensor& logits, const at::Tensor& labels) {
  return at::cross_entropy_loss(logits.flatten(0, 1), labels.flatten(), {}, at::Reduction::None);
}

Tensors head_loss(const Tensors& in) {
  const bool biased = in.size() > 4;
  const at::Tensor loss =
      losses(at::linear(in[0], in[1], biased ? in[4] : at::Tensor()), in[2]).sum();
  Tensors results =
      gradients(loss, in[3], biased ? Tensors{in[0], in[1], in[4]} : Tensors{in[0], in[1]});
  results.insert(results.begin(), loss);
  return results;
}

// Each other share acts as one more word, whose logit is that share's log-sum-exp.
Tensors shared_cross_entropy(const Case& test, const Tensors& in) {
  const Dim& words = test.inputs[0].dims[2];
  const at::Tensor logits = at::cat({in[0], in[1].slice(0, 1).permute({1, 2, 0})}, 2);
  const at::Tensor local = in[2] - words.first();
  const at::Tensor here = (local >= 0) & (local < words.size);
  const at::Tensor each =
      losses(logits, local.where(here, in[2].masked_fill(in[2] >= 0, words.size)));
  return {(each * here.flatten()).sum(), gradients(each.sum(), in[3], {in[0]})[0]};
}

Tensors clip(const Case& test, const Tensors& in) {
  const double loss_scale = in[2].item<double>();
  const double norm = std::sqrt(in[0].item<double>()) / loss_scale;
  const double limit = test.attributes.number("limit");
  const double shrink = limit > 0 && norm + 1e-6 > limit ? limit / (norm + 1e-6) : 1;
  const bool finite = std::isfinite(norm) && std::isfinite(in[1].item<double>());
  return {in[0].new_full({}, norm), in[0].new_full({}, finite ? shrink / loss_scale : NAN)};
}

// The algorithms as the documentation of torch.optim states them.
Tensors optimize(const Case& test, const Tensors& in, const Tensors& state) {
  if (std::isnan(in[1].item<double>())) return state;
  const at::Tensor grad = in[0] * in[1];
  const at::Tensor decayed = state[0] - in[2] * test.attributes.number("weight_decay") * state[0];
  if (test.op == "sgd") return {decayed - in[2] * grad};

  const double beta1 = test.attributes.number("beta1");
  const double beta2 = test.attributes.number("beta2");
  const at::Tensor m = beta1 * state[1] + (1 - beta1) * grad;
  const at::Tensor v = beta2 * state[2] + (1 - beta2) * grad * grad;
  const at::Tensor m_hat = m / (1 - std::pow(beta1, in[3].item<double>()));
  const at::Tensor v_hat = v / (1 - std::pow(beta2, in[3].item<double>()));
  return {decayed - in[2] * m_hat / (v_hat.sqrt() + test.attributes.number("eps")), m, v};
}

Tensors normalize(const Case& test, const Tensors& in) {
  const double eps = test.attributes.number("eps");
  const at::IntArrayRef width = in[0].sizes().slice(in[0].dim() - 1);
  if (test.op == "layer_norm") {
    return {at::layer_norm(in[0], width, in[1], in[2], eps), in[0].mean(-1),
            (in[0].var(-1, /*unbiased=*/false) + eps).rsqrt()};
  }
  if (test.op == "rms_norm") {
    return {at::rms_norm(in[0], width, in[1], eps), (in[0].square().mean(-1) + eps).rsqrt()};
  }
  if (test.op == "rms_norm_grad") {
    return gradients(at::rms_norm(in[1], width, in[2], eps), in[0], {in[1], in[2]});
  }
  const at::Tensor bias = at::zeros(width, at::kDouble).requires_grad_();
  return gradients(at::layer_norm(in[1], width, in[2], bias, eps), in[0], {in[1], in[2], bias});
}

// `before` is what the outputs held.
Tensors evaluate(const Case& test, const Tensors& in, const Tensors& before) {
  const std::string& op = test.op;
  if (op == "copy") return in;
  if (op == "add") return {in[0] + in[1]};
  if (op == "sum") return {in[0].sum_to_size(before[0].sizes())};
  if (op == "scale") return {in[0] * test.attributes.number("factor")};
  if (op == "unstack") return in[0].unbind(test.attributes.integer("dim"));
  if (op == "stack") return {at::stack(in, test.attributes.integer("dim"))};
  if (op == "matmul") return {product(test, in)};
  if (op == "activate") return {activation(test, in[0])};
  if (op == "activate_grad") return gradients(activation(test, in[1]), in[0], {in[1]});
  if (op == "gate") return {activation(test, in[0]) * in[1]};
  if (op == "gate_grad") return gradients(activation(test, in[1]) * in[2], in[0], {in[1], in[2]});
  if (op.starts_with("layer_norm") || op.starts_with("rms_norm")) return normalize(test, in);
  if (op == "embedding") return {look_up(test, in[0], in[1], test.inputs[1].dims[0])};
  if (op == "embedding_grad") {
    return gradients(look_up(test, in[0], before[0], test.outputs[0].dims[0]), in[1], before);
  }
  if (op == "rope") return {rotate(test, in)};
  if (op == "dropout") return {in[0] * dropout_mask(test)};
  if (op == "attention") return attend(test, in, 0);
  if (op == "attention_grad") return attention_gradients(test, in);
  if (op == "merge_attention") return merge(in);
  if (op == "head_loss") return head_loss(in);
  if (op == "log_sum_exp") return {(in[0] - in[0].log_softmax(2)).select(2, 0)};
  if (op == "cross_entropy") return shared_cross_entropy(test, in);
  if (op == "total") return {in[0].pow(test.attributes.flag("squared") ? 2 : 1).sum()};
  if (op == "clip") return clip(test, in);
  if (op == "adamw" || op == "sgd") return optimize(test, in, before);
  fail("the op '{}' has no reference", op);
}

}  // namespace

Arrays reference_results(const Case& test) {
  const Tensors before = leaves(test.outputs);
  const Tensors after = evaluate(test, leaves(test.inputs), before);

  Arrays results;
  for (std::size_t i = 0; i < test.outputs.size(); ++i) {
    const at::Tensor value = test.outputs[i].accumulate ? before[i] + after.at(i) : after.at(i);
    results.push_back(floats(DType::fp32, test.outputs[i].dims, values_of<float>(value)));
  }
  return results;
}

Integers reference_buckets(std::int64_t reach, bool causal, std::int64_t buckets,
                           std::int64_t max_distance) {
  const at::Tensor offset = at::arange(-reach, reach + 1, at::kLong);
  const at::Tensor distance = causal ? -offset.clamp_max(0) : offset.abs();
  const std::int64_t per_side = causal ? buckets : buckets / 2;
  const std::int64_t exact = per_side / 2;

  const double most = std::log(static_cast<double>(max_distance) / static_cast<double>(exact));
  const at::Tensor beyond = (distance.to(at::kFloat) / exact).log() / most * (per_side - exact);
  const at::Tensor far = (beyond.to(at::kLong) + exact).clamp_max(per_side - 1);
  const at::Tensor bucket = distance.where(distance < exact, far);
  return values_of<std::int64_t>(causal ? bucket : bucket + (offset > 0) * per_side);
}

}  // namespace plait::harness
