// Attention by its definition, in fp32, a block of queries at a time. Inside this file heads come
// before positions: [batch, heads, queries or keys, ...].
#include <ATen/ops/logaddexp.h>

#include <algorithm>
#include <limits>

#include "base/kernel_sizes.h"
#include "kernels/aten/dropout.h"
#include "kernels/aten/kernels.h"
#include "kernels/attention_mask.h"

namespace plait::plain {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

at::Tensor heads_first(const at::Tensor& x) { return x.transpose(1, 2); }

// What a block of queries makes of all the keys.
struct Scores {
  at::Tensor values;   // [b,h,queries,t], and -∞ where hidden
  at::Tensor hidden;   // [b,1,queries,t]
  at::Tensor buckets;  // [queries × t], if there is a bias
  at::Tensor factors;  // of dropout: as `values`, or a scalar 1

  // A query that sees no key has an `lse` of -∞, and would get NaN without the mask.
  [[nodiscard]] at::Tensor probabilities(const at::Tensor& lse) const {
    return (values - lse.unsqueeze(-1)).exp_().masked_fill_(hidden, 0);
  }
};

// The inputs of `attention`, which start at `first` among the op's.
class Problem {
 public:
  Problem(const Operands& op, std::size_t first)
      : attributes_(op.attributes),
        spans_(op.in[first + 3]),
        noise_(op.in[first + 4]),
        bias_(op.optional(first + 5)) {
    const std::vector<Extent>& q_dims = op.call.inputs[first].dims;
    const std::vector<Extent>& k_dims = op.call.inputs[first + 1].dims;
    const at::Device device = noise_.device();

    queries_ = global_indices(q_dims[1], device);
    heads_ = global_indices(q_dims[2], device);
    keys_ = global_indices(k_dims[1], device);
    if (bias_.defined()) {
      const std::int64_t reach = attributes_.integer("max_distance");
      bucket_table_ = to_device(
          relative_buckets(reach, attributes_.flag("causal"), bias_.size(0), reach), device);
    }

    kv_heads = to_device(local_kv_heads(q_dims[2], k_dims[2]), device);
    q = wide(heads_first(op.in[first]));
    k = wide(heads_first(op.in[first + 1])).index_select(1, kv_heads);
    v = wide(heads_first(op.in[first + 2])).index_select(1, kv_heads);
  }

  [[nodiscard]] Ranges blocks() const {
    Ranges blocks;
    for (std::int64_t begin = 0; begin < q.size(2); begin += query_block) {
      blocks.push_back({.begin = begin, .end = std::min(begin + query_block, q.size(2))});
    }
    return blocks;
  }

  [[nodiscard]] Scores score(Range block) const {
    const at::Tensor queries = queries_.slice(0, block.begin, block.end).unsqueeze(1);
    const at::Tensor offsets = keys_ - queries;

    Scores scores{.values = q.slice(2, block.begin, block.end).matmul(k.mT()),
                  .hidden = hidden(block, offsets),
                  .factors = factors(queries)};
    scores.values.mul_(attributes_.number("scale"));
    if (bias_.defined()) {
      const std::int64_t reach = bucket_table_.size(0) / 2;
      scores.buckets = bucket_table_.take(offsets.clamp(-reach, reach).flatten() + reach);
      scores.values.add_(bias_.t().index_select(1, scores.buckets).view_as(scores.values[0]));
    }
    scores.values.masked_fill_(scores.hidden, -infinity);
    return scores;
  }

  at::Tensor q;
  at::Tensor k;  // k and v have a copy of its KV head for each query head
  at::Tensor v;
  at::Tensor kv_heads;

 private:
  // The complement of `visible_keys`.
  [[nodiscard]] at::Tensor hidden(Range block, const at::Tensor& offsets) const {
    const at::Tensor spans = spans_.slice(1, block.begin, block.end);
    const std::int64_t window = attributes_.integer("window");

    at::Tensor hidden = (keys_ < spans.narrow(2, 0, 1)) | (keys_ >= spans.narrow(2, 1, 1));
    if (attributes_.flag("causal")) hidden |= offsets > 0;
    if (window > 0) hidden |= offsets <= -window;
    return hidden.unsqueeze(1);
  }

  [[nodiscard]] at::Tensor factors(const at::Tensor& queries) const {
    const double rate = attributes_.number("rate");
    if (rate == 0) return q.new_ones({});

    const at::Tensor rows = row_keys(noise_, attributes_.integer("salt")).view({-1, 1, 1, 1});
    const at::Tensor query_keys =
        random_words(random_words(rows, heads_.view({-1, 1, 1})), queries);
    return dropout_factors(query_keys, keys_, rate);
  }

  const Attributes& attributes_;
  at::Tensor spans_;
  at::Tensor noise_;
  at::Tensor bias_;
  at::Tensor bucket_table_;
  at::Tensor queries_;  // these three are global indices
  at::Tensor heads_;
  at::Tensor keys_;
};

}  // namespace

void attention(Operands& op) {
  const Problem problem(op, 0);
  for (const Range block : problem.blocks()) {
    const auto part = [&](const at::Tensor& x) {
      return heads_first(x).slice(2, block.begin, block.end);
    };
    const Scores scores = problem.score(block);
    const at::Tensor lse = scores.values.logsumexp(-1);
    part(op.out[0]).copy_(scores.probabilities(lse).mul_(scores.factors).matmul(problem.v));
    part(op.out[1]).copy_(lse);
  }
}

void attention_grad(Operands& op) {
  const Problem problem(op, 3);
  const double scale = op.attributes.number("scale");
  const at::Tensor dk = problem.k.new_zeros(problem.k.sizes());
  const at::Tensor dv = problem.v.new_zeros(problem.v.sizes());
  const at::Tensor dbias = op.out.size() > 3 ? op.running_sum(3) : at::Tensor();

  for (const Range block : problem.blocks()) {
    const auto part = [&](const at::Tensor& x) {
      return heads_first(x).slice(2, block.begin, block.end);
    };
    const Scores scores = problem.score(block);
    const at::Tensor p = scores.probabilities(part(op.in[2]));
    const at::Tensor dout = wide(part(op.in[0]));

    // The sum of p · dp over all keys, also those on other ranks, equals do · o.
    const at::Tensor expected = (dout * part(op.in[1])).sum(-1, /*keepdim=*/true);
    const at::Tensor dscores =
        dout.matmul(problem.v.mT()).mul_(scores.factors).sub_(expected).mul_(p);

    part(op.out[0]).copy_(dscores.matmul(problem.k).mul_(scale));
    dk.add_(dscores.mT().matmul(problem.q.slice(2, block.begin, block.end)), scale);
    dv.add_(p.mul_(scores.factors).mT().matmul(dout));
    if (dbias.defined()) add_to_rows(dbias, scores.buckets, dscores.sum(0).flatten(1).t());
  }
  op.store(1, sum_into(dk.transpose(1, 2), 2, problem.kv_heads, op.out[1].size(2)));
  op.store(2, sum_into(dv.transpose(1, 2), 2, problem.kv_heads, op.out[2].size(2)));
}

void merge_attention(Operands& op) {
  const auto& [o1, lse1, o2, lse2] = std::tie(op.in[0], op.in[1], op.in[2], op.in[3]);
  const at::Tensor lse = at::logaddexp(lse1, lse2);
  const auto share = [&](const at::Tensor& part) {
    return (part - lse).exp_().masked_fill_(lse == -infinity, 0).unsqueeze(-1);
  };
  op.store(0, (o1 * share(lse1)).addcmul_(o2, share(lse2)));
  op.store(1, lse);
}

}  // namespace plait::plain
