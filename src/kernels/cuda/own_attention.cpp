#include "kernels/cuda/own_attention.h"

#include <algorithm>
#include <vector>

#include "base/kernel_sizes.h"
#include "kernels/aten/kernels.h"
#include "kernels/attention_mask.h"
#include "kernels/cuda/own_operands.h"

namespace plait::fused {
namespace {

using plain::multiply;
using plain::Operands;

// Rows of scores are whole packs, as cuBLAS's fast kernels need too.
constexpr std::int64_t key_multiple = 8;

// [batch, seq, heads, d] -> [batch × heads, seq, d], with zeros up to a multiple of positions.
at::Tensor by_head(const at::Tensor& x, std::int64_t multiple = 1) {
  const at::Tensor y =
      x.new_empty({x.size(0), x.size(2), round_up(x.size(1), multiple), x.size(3)});
  y.slice(2, 0, x.size(1)).copy_(x.transpose(1, 2));
  if (y.size(2) > x.size(1)) y.slice(2, x.size(1)).zero_();
  return y.flatten(0, 1);
}

// The reverse, as a view with the rows and positions of `like`.
at::Tensor by_token(const at::Tensor& x, const at::Tensor& like) {
  return x.unflatten(0, {like.size(0), -1}).slice(2, 0, like.size(1)).transpose(1, 2);
}

// Some queries, and how many keys they need.
struct Block {
  Range queries;
  std::int64_t keys;

  [[nodiscard]] at::Tensor rows_of(const at::Tensor& x) const {
    return x.slice(1, queries.begin, queries.end);
  }
  [[nodiscard]] at::Tensor keys_of(const at::Tensor& x) const { return x.slice(1, 0, keys); }

  // Of its rows in `left` and those that it sees in `right`, in fp32.
  [[nodiscard]] at::Tensor products(const at::Tensor& left, const at::Tensor& right) const {
    at::Tensor result = left.new_empty({left.size(0), queries.size(), keys}, at::kFloat);
    multiply(result, rows_of(left), keys_of(right).mT(), {});
    return result;
  }
};

// The inputs of `attention`, which start at `first` among the op's.
class Problem {
 public:
  Problem(const Operands& op, std::size_t first)
      : op_(op),
        first_(first),
        q_dims_(op.call.inputs[first].dims),
        k_dims_(op.call.inputs[first + 1].dims) {
    const at::Device device = op.in[0].device();
    // A share has only the KV heads that it reads, so equal counts pair off.
    if (q_dims_[2].size != k_dims_[2].size) {
      kv_heads_ = plain::to_device(local_kv_heads(q_dims_[2], k_dims_[2]), device);
    }
    const auto for_each_reader = [&](const at::Tensor& x) {
      return by_head(kv_heads_.defined() ? x.index_select(2, kv_heads_) : x, key_multiple);
    };
    q = by_head(op.in[first]);
    k = for_each_reader(op.in[first + 1]);
    v = for_each_reader(op.in[first + 2]);

    if (const at::Tensor table = op.optional(first + 5); table.defined()) {
      const std::int64_t distance = op.attributes.integer("max_distance");
      const std::int64_t longest = std::max(q_dims_[1].whole, k_dims_[1].whole);
      const std::int64_t reach = std::clamp<std::int64_t>(distance, 1, longest);
      buckets = plain::to_device(
          relative_buckets(reach, op.attributes.flag("causal"), table.size(0), distance), device);
      bias_ = plain::wide(table).t().index_select(1, buckets).contiguous();
    }
  }

  [[nodiscard]] std::vector<Block> blocks() const {
    std::vector<Block> blocks;
    for (std::int64_t begin = 0; begin < q.size(1); begin += plain::query_block) {
      const Range queries{begin, std::min(begin + plain::query_block, q.size(1))};
      blocks.push_back({queries, op_.attributes.flag("causal") ? keys_up_to(queries) : k.size(1)});
    }
    return blocks;
  }

  [[nodiscard]] Scoring scoring(const Block& block, const at::Tensor& products) const {
    return {.products = floats(products),
            .spans = integers(op_.in[first_ + 3]),
            .noise = integers(op_.in[first_ + 4]),
            .bias = floats(bias_),
            .reach = bias_.defined() ? bias_.size(1) / 2 : 0,
            .queries = split_extent(q_dims_[1]),
            .heads = split_extent(q_dims_[2]),
            .keys = split_extent(k_dims_[1]),
            .first_query = block.queries.begin,
            .block_queries = block.queries.size(),
            .window = op_.attributes.integer("window"),
            .salt = op_.attributes.integer("salt"),
            .causal = op_.attributes.flag("causal"),
            .scale = static_cast<float>(op_.attributes.number("scale")),
            .mask = Dropout(op_.attributes.number("rate"))};
  }

  [[nodiscard]] Format format() const {
    return {.dtype = op_.call.inputs[first_].dtype, .packed = true};
  }

  // Room for what becomes of fp32 `products`. In fp32 it is their own.
  [[nodiscard]] at::Tensor room_for(const at::Tensor& products) const {
    return q.scalar_type() == at::kFloat ? products : q.new_empty(products.sizes());
  }

  // The gradient of k or v, from that of the copies.
  void store_for_kv_heads(std::size_t output, const at::Tensor& copies) const {
    const at::Tensor& result = op_.out[output];
    const at::Tensor terms = by_token(copies, result);
    result.copy_(kv_heads_.defined() ? plain::sum_into(terms, 2, kv_heads_, result.size(2))
                                     : terms);
  }

  at::Tensor q;
  at::Tensor k;  // k and v have a copy of its KV head for each query head
  at::Tensor v;
  at::Tensor buckets;  // of the offsets, if there is a bias

 private:
  // Shares hold their positions in order.
  [[nodiscard]] std::int64_t keys_up_to(Range queries) const {
    const Range earlier{0, split_extent(q_dims_[1]).global(queries.end - 1) + 1};
    std::int64_t keys = 0;
    for (const Range range : k_dims_[1].ranges) keys += intersect(range, earlier).size();
    return round_up(std::max<std::int64_t>(keys, 1), key_multiple);
  }

  const Operands& op_;
  std::size_t first_;
  const std::vector<Extent>& q_dims_;
  const std::vector<Extent>& k_dims_;
  at::Tensor kv_heads_;  // undefined if each query head has its own
  at::Tensor bias_;      // [heads, offsets]
};

}  // namespace

void attention_by_blocks(Operands& op, const Launch& launch) {
  const Problem problem(op, 0);
  const at::Tensor o = problem.q.new_empty(problem.q.sizes());
  for (const Block& block : problem.blocks()) {
    const at::Tensor products = block.products(problem.q, problem.k);
    const at::Tensor dropped = problem.room_for(products);
    launch(Probabilities{.scoring = problem.scoring(block, products),
                         .dropped = values(dropped),
                         .lse = floats(op.out[1]),
                         .rows = row_count(products),
                         .width = block.keys},
           problem.format());
    multiply(block.rows_of(o), dropped, block.keys_of(problem.v), {});
  }
  op.out[0].copy_(by_token(o, op.out[0]));
}

void attention_grad_by_blocks(Operands& op, const Launch& launch) {
  const Problem problem(op, 3);
  const at::Tensor dout = by_head(op.in[0]);

  // The sum of p · dp over all keys, also those on other ranks, equals do · o.
  const at::Tensor expected = (plain::wide(op.in[0]) * op.in[1]).sum(-1);

  const at::Tensor dq = dout.new_empty(dout.sizes());
  const at::Tensor dk = dout.new_zeros(problem.k.sizes(), at::kFloat);
  const at::Tensor dv = dout.new_zeros(problem.v.sizes(), at::kFloat);
  const std::int64_t heads = op.in[0].size(2);
  const std::int64_t offsets = op.out.size() > 3 ? problem.buckets.size(0) : 0;
  const at::Tensor dbias = dk.new_zeros({heads, offsets});

  for (const Block& block : problem.blocks()) {
    const at::Tensor products = block.products(problem.q, problem.k);
    const at::Tensor upstream = block.products(dout, problem.v);
    const at::Tensor dropped = problem.room_for(products);
    const at::Tensor dproducts = problem.room_for(upstream);
    const at::Tensor by_query =
        dk.new_zeros({op.in[0].size(0), heads, block.queries.size(), offsets});
    launch(ScoreGradients{.scoring = problem.scoring(block, products),
                          .upstream = floats(upstream),
                          .lse = floats(op.in[2]),
                          .expected = floats(expected),
                          .dropped = values(dropped),
                          .dproducts = values(dproducts),
                          .dbias = offsets > 0 ? floats(by_query) : nullptr,
                          .rows = row_count(products),
                          .width = block.keys},
           problem.format());

    const auto add_to = [](const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b) {
      multiply(sum, a, b, sum);
    };
    multiply(block.rows_of(dq), dproducts, block.keys_of(problem.k), {});
    add_to(block.keys_of(dk), dproducts.mT(), block.rows_of(problem.q));
    add_to(block.keys_of(dv), dropped.mT(), block.rows_of(dout));
    if (offsets > 0) dbias.add_(by_query.sum(2).sum(0));
  }

  op.out[0].copy_(by_token(dq, op.out[0]));
  problem.store_for_kv_heads(1, dk);
  problem.store_for_kv_heads(2, dv);
  if (offsets > 0) plain::add_to_rows(op.running_sum(3), problem.buckets, dbias.t());
}

}  // namespace plait::fused
