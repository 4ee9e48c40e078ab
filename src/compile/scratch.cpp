#include "compile/scratch.h"

#include <algorithm>
#include <cmath>

#include "base/kernel_sizes.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

constexpr Bytes wide = size_of(DType::fp32);

// One rank's sizes of a node's operands: the inputs, and then the outputs.
class OperandSizes {
 public:
  OperandSizes(const Program& program, const Place& place, const Node& node)
      : dtype_(program.graph.values[node.inputs.empty() ? node.outputs[0] : node.inputs[0]]
                   .type.dtype) {
    for (const auto* side : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *side) {
        const ValueInfo& value = program.graph.values[id];
        shapes_.push_back(&value.type.shape);
        shares_.push_back(share_of(value.type.shape, value.layout, program.mesh, place));
        counts_.push_back(held_elements(shares_.back(), value.layout, program.mesh, place).size());
      }
    }
  }

  [[nodiscard]] DType dtype() const { return dtype_; }  // of the first
  [[nodiscard]] std::int64_t count(std::size_t operand) const { return counts_[operand]; }
  [[nodiscard]] std::int64_t size(std::size_t operand, std::size_t dim) const {
    return index_count(shares_[operand][dim]);
  }
  [[nodiscard]] std::int64_t whole(std::size_t operand, std::size_t dim) const {
    return (*shapes_[operand])[dim].size;
  }

  // For any dimension but a length, which may be held in several ranges.
  [[nodiscard]] Range range(std::size_t operand, std::size_t dim) const {
    return shares_[operand][dim].front();
  }

 private:
  DType dtype_;
  std::vector<const Shape*> shapes_;
  std::vector<Share> shares_;
  std::vector<std::int64_t> counts_;
};

// A product packs a slice of `a` if that is transposed, and a block of `b` for each thread.
Bytes tuned_packing(const Node& node, const OperandSizes& sizes, int threads) {
  const auto count = [&](std::size_t operand) { return std::max<double>(1, sizes.count(operand)); };
  const auto packed = [&](double transposed_rows, double depth, double columns) {
    const double slice = std::min<double>(transposed_rows, cpu::tile_side);
    const double block = std::min<double>(columns, cpu::most_block_columns);
    const double steps = std::min<double>(depth, cpu::block_steps(/*with_pair_products=*/true));
    return std::llround(wide * steps * (slice + (threads * block)));
  };
  if (node.op == &op::head_loss) {
    const double embed = count(0) / count(2);
    return packed(std::min<double>(count(2), cpu::most_chunk_tokens), count(1) / embed, embed);
  }
  if (node.op != &op::matmul) return 0;

  const double depth = std::sqrt(count(0) * count(1) / count(node.inputs.size()));
  return packed(node.attributes.flag("transpose_a") ? count(0) / depth : 0, depth,
                count(1) / depth);
}

// What the kernels in kernels/cpu borrow. 16-bit factors may be widened, a tile at a time.
Bytes tuned_scratch(const Node& node, const OperandSizes& sizes, int threads) {
  const DType dtype = sizes.dtype();
  if (node.op == &op::matmul && dtype != DType::fp32) {
    return wide * (std::min(sizes.count(0), cpu::tile_side * cpu::slice_depth) +
                   std::min(sizes.count(1), cpu::slice_depth * cpu::panel_columns) +
                   std::min(sizes.count(node.inputs.size()), cpu::tile_side * cpu::tile_side));
  }
  if (node.op == &op::head_loss) {
    const std::int64_t words = sizes.size(1, 0);
    const std::int64_t chunk = cpu::chunk_tokens(words, dtype);
    const std::int64_t tokens = std::min(chunk, sizes.count(2)) + 32;  // rows are padded
    const std::int64_t block = std::min(words, cpu::block_words);
    const Bytes widened = dtype == DType::fp32 ? 0 : block * (tokens + sizes.size(1, 1));
    return (tokens * words * size_of(dtype)) +
           (wide * ((tokens * (block + (2 * sizes.size(1, 1)))) + widened));
  }
  if (node.op == &op::attention_grad) {
    const std::int64_t for_each_key = (10 * sizes.size(4, 3)) + 256;

    // Query heads that share keys may each make gradients of their own for them.
    const HeldHeads held{.queries = sizes.range(3, 2),
                         .keys = sizes.range(4, 2),
                         .readers = sizes.whole(3, 2) / sizes.whole(4, 2)};
    const bool is_direct = cpu::takes_readers_together(sizes.size(4, 0), held, threads);
    const std::int64_t by_reader =
        is_direct ? 0 : sizes.count(4) / held.keys.size() * held.queries.size();
    return wide * ((2 * by_reader) + (threads * sizes.size(4, 1) * for_each_key));
  }
  return 0;
}

// The elements in a block of the scores of attention's gradient in kernels/aten.
std::int64_t score_block(const OperandSizes& sizes) {
  return sizes.size(3, 0) * sizes.size(3, 2) * std::min(plain::query_block, sizes.size(3, 1)) *
         sizes.size(4, 1);
}

// How many fp32 arrays of its first operand's size a kernel in kernels/aten holds at once.
int plain_temporaries(std::string_view op, bool widens) {
  for (const char* direct : {"copy", "reshard", "to_tiles", "from_tiles", "add", "scale", "stack",
                             "unstack", "activate", "activate_grad", "gate", "gate_grad"}) {
    if (op == direct) return 0;
  }
  if (op == "total" || op == "cross_entropy") return 1;
  if (op == "log_sum_exp") return widens ? 2 : 1;
  return op == "sgd" ? 2 : 3;
}

// What those kernels borrow on a CPU, where they widen 16-bit operands whole.
Bytes plain_scratch(const Node& node, const OperandSizes& sizes) {
  const bool widens = sizes.dtype() != DType::fp32;
  if (node.op == &op::matmul) {
    return widens ? wide * (sizes.count(0) + sizes.count(1) + sizes.count(node.inputs.size())) : 0;
  }
  if (node.op == &op::head_loss) {
    const std::int64_t logits = std::min(plain::chunk_tokens, sizes.count(2)) * sizes.size(1, 0);
    return wide * ((2 * logits) + (widens ? sizes.count(1) : 0));
  }
  if (node.op == &op::attention_grad) {
    const bool has_bias = node.outputs.size() > 3;
    const int blocks = 3 + (node.attributes.number("rate") > 0 ? 1 : 0) + (has_bias ? 1 : 0);
    return wide * ((blocks * score_block(sizes)) + (7 * sizes.count(3)));
  }
  if (node.op == &op::adamw) return 7 * wide * plain::adamw_slice(sizes.count(0));
  return plain_temporaries(node.op->name, widens) * wide * sizes.count(0);
}

// An imported operator makes its result in memory of its own, from a copy or an inner result that
// may be as large as any operand. Its gradient does that again first. 16-bit inputs may be widened.
Bytes imported_scratch(const Node& node, const OperandSizes& sizes) {
  std::int64_t largest = 0;
  for (std::size_t operand = 0; operand < node.inputs.size() + node.outputs.size(); ++operand)
    largest = std::max(largest, sizes.count(operand));
  const bool widens = size_of(sizes.dtype()) < wide;
  return wide * largest * ((node.op->name.ends_with("_grad") ? 3 : 2) + (widens ? 1 : 0));
}

bool is_beyond_flash(const Node& attention_grad, const OperandSizes& sizes) {
  return sizes.size(3, 1) < sizes.whole(3, 1) ||
         !fused::suits_flash(sizes.dtype(), sizes.size(3, 3),
                             attention_grad.attributes.number("rate"),
                             /*has_bias=*/attention_grad.outputs.size() > 3);
}

// ATen's kernels compute in fp32 temporaries, of which a few exist at once. They also check Plait's
// own on first use.
Bytes gpu_kernel_scratch(const Node& node, const OperandSizes& sizes) {
  if (node.op == &op::matmul || node.op == &op::copy || node.op == &op::reshard) return 0;
  if (node.op == &op::adamw || node.op == &op::sgd || node.op == &op::total) return 0;
  if (node.op == &op::head_loss) {
    return std::min(sizes.count(2) * sizes.size(1, 0) * size_of(sizes.dtype()),
                    fused::most_logit_bytes);
  }
  if (node.op == &op::attention_grad && sizes.count(4) > 0 && is_beyond_flash(node, sizes)) {
    const std::int64_t copied_keys = sizes.count(4) / sizes.size(4, 2) * sizes.size(3, 2);
    return wide * ((5 * score_block(sizes)) + (4 * sizes.count(3)) + (4 * copied_keys));
  }
  return (is_per_step(node.phase) ? 2 : 3) * wide * sizes.count(0);
}

// The libraries reorder each operand, and return the result in memory of their own.
Bytes convolution_scratch(const Node& node, const OperandSizes& sizes) {
  return 3 * wide * (sizes.count(0) + sizes.count(1) + sizes.count(node.inputs.size()));
}

// The most that `borrowed` says of any kernel on the rank's device.
Bytes largest(const Program& program, const Place& place, const auto& borrowed) {
  Bytes most = 0;
  for (const Node& node : program.graph.nodes) {
    if (node.op->transfer || !runs_on(node, place.pp, program.mesh.pp)) continue;
    if (!runs_on_host(program.graph, node)) most = std::max(most, borrowed(node));
  }
  return most;
}

}  // namespace

Bytes cpu_scratch(const Program& program, const Place& place, int threads, const Build& build) {
  const Bytes imported = largest(program, place, [&](const Node& node) -> Bytes {
    return is_left_to_aten(node) ? imported_scratch(node, {program, place, node}) : 0;
  });
  const Bytes own = largest(program, place, [&](const Node& node) -> Bytes {
    if (is_left_to_aten(node) || (build.has_tuned_kernels && node.op->flops == nullptr)) return 0;
    const OperandSizes sizes(program, place, node);
    if (is_convolution(node)) return convolution_scratch(node, sizes);
    if (!build.has_tuned_kernels) return plain_scratch(node, sizes);
    return tuned_scratch(node, sizes, threads) + tuned_packing(node, sizes, threads);
  });

  // The tuned kernels keep their workspace while others run.
  return build.has_tuned_kernels ? own + imported : std::max(own, imported);
}

// The logits come on top: the allocator still holds the others' blocks, which are too small.
Bytes gpu_scratch(const Program& program, const Place& place) {
  const auto among = [&](bool heads) {
    return largest(program, place, [&](const Node& node) -> Bytes {
      if ((node.op == &op::head_loss) != heads) return 0;
      const OperandSizes sizes(program, place, node);
      return is_convolution(node) ? convolution_scratch(node, sizes)
                                  : gpu_kernel_scratch(node, sizes);
    });
  };
  return among(true) + among(false);
}

bool is_convolution(const Node& node) { return node.op->name.starts_with("convolution"); }
bool is_left_to_aten(const Node& node) { return node.op->name.starts_with("aten"); }

}  // namespace plait
