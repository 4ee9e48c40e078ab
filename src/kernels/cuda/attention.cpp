#include "kernels/cuda/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>

#include <limits>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/flash_plan.h"
#include "kernels/dropout.h"

namespace plait::fused {
namespace {

using plain::Operands;
using plain::to_device;
using plain::wide;

// [batch, seq, ...] -> [tokens, ...]
at::Tensor as_tokens(const at::Tensor& x) { return x.flatten(0, 1); }

// A plan's arguments on the device. The inputs of `attention` start at `first` among the op's.
struct Flash {
  Flash(const FlashPlan& plan, const Operands& op, std::size_t first)
      : q(as_tokens(op.in[first])),
        k(as_tokens(op.in[first + 1])),
        v(as_tokens(op.in[first + 2])),
        query_offsets(to_device(plan.query_offsets, q.device())),
        key_offsets(plan.key_offsets == plan.query_offsets
                        ? query_offsets
                        : to_device(plan.key_offsets, q.device())),
        scale(op.attributes.number("scale")),
        rate(op.attributes.number("rate")),
        causal(op.attributes.flag("causal")) {
    if (const std::int64_t window = op.attributes.integer("window"); window > 0) reach = window - 1;
    if (!plan.copied_kv_heads.empty()) {
      copied_kv_heads = to_device(plan.copied_kv_heads, q.device());
      k = k.index_select(1, copied_kv_heads);
      v = v.index_select(1, copied_kv_heads);
    }
    if (!plan.loners.empty()) loners = to_device(plan.loners, q.device());
  }

  // [tokens, heads or KV heads, d] -> [loners, KV heads, heads in a group or 1, d], in fp32
  [[nodiscard]] at::Tensor of_loners(const at::Tensor& x) const {
    return wide(x.index_select(0, loners)).unflatten(1, {k.size(1), -1});
  }

  // A loner's one probability, which is 1 until dropout: [loners, KV heads, heads in a group, 1].
  // The host draws them sooner than it could launch ATen's dozens of kernels for the hash.
  [[nodiscard]] at::Tensor loner_probabilities(const FlashPlan& plan) const {
    const Dropout mask(rate);
    const auto heads = static_cast<std::uint32_t>(q.size(1));
    std::vector<float> factors;
    factors.reserve(plan.loners.size() * heads);
    for (const std::int64_t loner : plan.loners) {
      const std::uint64_t key = random_word(plan.seed, loner);
      for (std::uint32_t head = 0; head < heads; ++head) factors.push_back(mask.factor(key, head));
    }
    return to_device(factors, q.device()).view({loners.size(0), k.size(1), -1, 1});
  }

  at::Tensor q;
  at::Tensor k;
  at::Tensor v;
  at::Tensor query_offsets;
  at::Tensor key_offsets;
  at::Tensor copied_kv_heads;  // this and `loners` are undefined if there are none
  at::Tensor loners;

  double scale;
  double rate;
  bool causal;
  std::optional<std::int64_t> reach;  // how many earlier keys a query sees
};

// Flash attention takes its seed only from the device's default generator, which the caller's own
// code and the ranks that share a GPU use too. Seeding also resets the generator's offset to 0.
class BorrowedGenerator {
 public:
  BorrowedGenerator(at::Device device, std::uint64_t seed)
      : generator_(at::globalContext().defaultGenerator(device)), state_(generator_.get_state()) {
    generator_.set_current_seed(seed);
  }
  BorrowedGenerator(const BorrowedGenerator&) = delete;
  BorrowedGenerator& operator=(const BorrowedGenerator&) = delete;
  ~BorrowedGenerator() { generator_.set_state(state_); }

 private:
  static inline std::mutex in_use_;

  std::scoped_lock<std::mutex> lock_{in_use_};
  at::Generator generator_;
  at::Tensor state_;
};

void flash_forward(Operands& op, const FlashPlan& plan) {
  const Flash flash(plan, op, 0);

  std::optional<BorrowedGenerator> generator;
  if (flash.rate > 0) generator.emplace(flash.q.device(), plan.seed);
  const auto results = at::_flash_attention_forward(
      flash.q, flash.k, flash.v, flash.query_offsets, flash.key_offsets, plan.longest_queries,
      plan.longest_keys, flash.rate, flash.causal, /*return_debug_mask=*/false, flash.scale,
      flash.reach);
  generator.reset();

  const at::Tensor o = as_tokens(op.out[0]).copy_(std::get<0>(results));
  const at::Tensor lse = as_tokens(op.out[1]).copy_(std::get<1>(results).t());  // from [h, tokens]
  if (flash.loners.defined()) {
    const at::Tensor values = flash.loner_probabilities(plan) * flash.of_loners(flash.v);
    const at::Tensor scores = (flash.of_loners(flash.q) * flash.of_loners(flash.k)).sum(3);
    o.index_copy_(0, flash.loners, values.flatten(1, 2).to(o.scalar_type()));
    lse.index_copy_(0, flash.loners, scores.flatten(1, 2) * flash.scale);
  }
}

void flash_backward(Operands& op, const FlashPlan& plan) {
  const Flash flash(plan, op, 3);
  const at::Tensor dout = as_tokens(op.in[0]);

  // An infinite lse makes a loner's probabilities 0, and its true dq and dk are 0 too.
  at::Tensor lse = as_tokens(op.in[2]).t();
  if (flash.loners.defined()) {
    lse = lse.index_fill(1, flash.loners, std::numeric_limits<double>::infinity());
  }

  // The seed and the offset, as the forward pass would have returned them.
  const at::Tensor generator_state =
      to_device(std::vector<std::uint64_t>{plan.seed, 0}, dout.device());
  auto [dq, dk, dv] = at::_flash_attention_backward(
      dout, flash.q, flash.k, flash.v, as_tokens(op.in[1]), lse.contiguous(), flash.query_offsets,
      flash.key_offsets, plan.longest_queries, plan.longest_keys, flash.rate, flash.causal,
      generator_state, /*unused=*/generator_state[1], flash.scale, flash.reach);

  if (flash.loners.defined()) {
    const at::Tensor dvalues = (flash.loner_probabilities(plan) * flash.of_loners(dout)).sum(2);
    dv.index_copy_(0, flash.loners, dvalues.to(dv.scalar_type()));
  }
  if (flash.copied_kv_heads.defined()) {
    dk = plain::sum_into(dk, 1, flash.copied_kv_heads, op.out[1].size(2));
    dv = plain::sum_into(dv, 1, flash.copied_kv_heads, op.out[2].size(2));
  }
  op.store(0, dq);
  op.store(1, dk);
  op.store(2, dv);
}

// [batch, seq, heads, ...] <-> [batch, heads, seq, ...]. cuDNN's results lie as its operands do.
at::Tensor swapped(const at::Tensor& x) { return x.transpose(1, 2); }

void cudnn_forward(Operands& op) {
  const auto results = at::_scaled_dot_product_cudnn_attention(
      swapped(op.in[0]), swapped(op.in[1]), swapped(op.in[2]), /*attn_bias=*/{},
      /*compute_log_sumexp=*/true, /*dropout_p=*/0, op.attributes.flag("causal"),
      /*return_debug_mask=*/false, op.attributes.number("scale"));
  swapped(op.out[0]).copy_(std::get<0>(results));
  swapped(op.out[1]).copy_(std::get<1>(results).flatten(2));
}

void cudnn_backward(Operands& op) {
  const auto& [dout, o, lse, q, k, v] =
      std::tie(op.in[0], op.in[1], op.in[2], op.in[3], op.in[4], op.in[5]);
  const at::Tensor no_seed = q.new_empty({}, at::kLong);
  const auto [dq, dk, dv] = at::_scaled_dot_product_cudnn_attention_backward(
      swapped(dout), swapped(q), swapped(k), swapped(v), swapped(o),
      swapped(lse).contiguous().unsqueeze(3), no_seed, no_seed, /*attn_bias=*/{}, /*cum_seq_q=*/{},
      /*cum_seq_k=*/{}, q.size(1), k.size(1), /*dropout_p=*/0, op.attributes.flag("causal"),
      op.attributes.number("scale"));
  swapped(op.out[0]).copy_(dq);
  swapped(op.out[1]).copy_(dk);
  swapped(op.out[2]).copy_(dv);
}

}  // namespace

bool Attention::try_forward(Operands& op) {
  const std::optional<FlashPlan> plan =
      support_.flash ? plan_flash(op.attributes, op.call.inputs) : std::nullopt;
  if (!plan) return false;
  if (!plan->suits_cudnn || !try_cudnn(cudnn_forward, op)) flash_forward(op, *plan);
  return true;
}

bool Attention::try_backward(Operands& op) {
  const std::optional<FlashPlan> plan =
      support_.flash ? plan_flash(op.attributes, std::span(op.call.inputs).subspan(3))
                     : std::nullopt;
  if (!plan) return false;
  if (!plan->suits_cudnn || !try_cudnn(cudnn_backward, op)) flash_backward(op, *plan);
  return true;
}

// cuDNN compiles a kernel on first use, and only then tells whether it can.
bool Attention::try_cudnn(void (*kernel)(Operands&), Operands& op) {
  if (!support_.cudnn) return false;
  try {
    kernel(op);
  } catch (const c10::Error& error) {
    support_.cudnn = false;
    warn_(text("cuDNN's attention failed ({}), so the slower flash attention takes its place",
               error.what_without_backtrace()));
  }
  return support_.cudnn;
}

}  // namespace plait::fused
