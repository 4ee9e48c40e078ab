#include "compile/footprint.h"

#include <algorithm>
#include <cmath>

#include "base/kernel_sizes.h"
#include "compile/memory_beside.h"
#include "compile/nccl_memory.h"
#include "compile/parcels.h"
#include "compile/placement.h"
#include "graph/op.h"
#include "graph/share.h"

namespace plait {
namespace {

constexpr Bytes mebibyte = Bytes{1} << 20;
constexpr Bytes wide = size_of(DType::fp32);

// Measured with conda-forge's CPU build of LibTorch.
constexpr Bytes cpu_process = 151 * mebibyte;
constexpr Bytes cpu_transport = 8 * mebibyte;
constexpr Bytes convolution_code = 20 * mebibyte;
constexpr Bytes bytes_per_convolution = Bytes{192} << 10;  // oneDNN compiles a kernel for each
constexpr Bytes bytes_per_node = 2048;
constexpr Bytes bytes_per_instruction = 192;
constexpr Bytes bytes_per_traced_event = 512;

// The typical size of CUDA's context with cuBLAS's workspace.
constexpr Bytes gpu_process = 600 * mebibyte;

// One rank's sizes of a node's operands: the inputs, and then the outputs.
class OperandSizes {
 public:
  OperandSizes(const Program& program, const Place& place, const Node& node) {
    for (const auto* side : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *side) {
        const ValueInfo& value = program.graph.values[id];
        shapes_.push_back(&value.type.shape);
        shares_.push_back(share_of(value.type.shape, value.layout, program.mesh, place));
        counts_.push_back(held_elements(shares_.back(), value.layout, program.mesh, place).size());
      }
    }
  }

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
  std::vector<const Shape*> shapes_;
  std::vector<Share> shares_;
  std::vector<std::int64_t> counts_;
};

// A product packs a slice of `a` if that is transposed, and a block of `b` for each thread.
Bytes cpu_packing(const Node& node, const OperandSizes& sizes, int threads) {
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
Bytes cpu_scratch(const Node& node, const OperandSizes& sizes, DType dtype, int threads) {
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

// ATen's kernels compute in fp32 temporaries, of which a few exist at once. They also check Plait's
// own on first use.
Bytes gpu_scratch(const Node& node, const OperandSizes& sizes, DType dtype) {
  if (node.op == &op::matmul || node.op == &op::copy || node.op == &op::reshard) return 0;
  if (node.op == &op::adamw || node.op == &op::sgd || node.op == &op::total) return 0;
  if (node.op == &op::head_loss) {
    return std::min(sizes.count(2) * sizes.size(1, 0) * size_of(dtype), fused::most_logit_bytes);
  }
  if (node.op == &op::attention_grad && dtype == DType::fp32) {
    const std::int64_t scores =
        sizes.size(3, 0) * sizes.size(3, 2) * plain::query_block * sizes.size(4, 1);
    return 6 * wide * (scores + sizes.count(3));
  }
  return (is_per_step(node.phase) ? 2 : 3) * wide * sizes.count(0);
}

bool is_convolution(const Node& node) { return node.op->name.starts_with("convolution"); }

// The libraries reorder each operand, and return the result in memory of their own.
Bytes convolution_scratch(const Node& node, const OperandSizes& sizes) {
  return 3 * wide * (sizes.count(0) + sizes.count(1) + sizes.count(node.inputs.size()));
}

Bytes convolution_kernels(const Program& program, const Place& place) {
  const std::int64_t count = std::ranges::count_if(program.graph.nodes, [&](const Node& node) {
    return is_convolution(node) && runs_on(node, place.pp, program.mesh.pp);
  });
  return count == 0 ? 0 : convolution_code + (count * bytes_per_convolution);
}

Bytes scratch_of(const Program& program, const Place& place, const FootprintOptions& options) {
  Bytes most = 0;
  // On a GPU these come on top: the allocator still holds the others' blocks, which are too small.
  Bytes logits = 0;
  for (const Node& node : program.graph.nodes) {
    if (node.op->transfer || !runs_on(node, place.pp, program.mesh.pp)) continue;
    if (runs_on_host(program.graph, node) || (!options.on_gpu && node.op->flops == nullptr))
      continue;

    const OperandSizes sizes(program, place, node);
    const DType dtype = program.graph.values[node.inputs[0]].type.dtype;
    if (is_convolution(node)) most = std::max(most, convolution_scratch(node, sizes));
    Bytes& kind = options.on_gpu && node.op == &op::head_loss ? logits : most;
    kind = std::max(kind, options.on_gpu ? gpu_scratch(node, sizes, dtype)
                                         : cpu_scratch(node, sizes, dtype, options.threads) +
                                               cpu_packing(node, sizes, options.threads));
  }
  return most + logits;
}

// What the rounds between islands need.
void add_rounds(Footprint& footprint, const Program& program, const Place& place,
                const FootprintOptions& options) {
  constexpr Bytes piece = wide * WeightPiece::longest;
  constexpr Bytes parcel = wide * Parcel::usual_size;

  // A piece on its way to the island's other ranks, and a parcel that is being averaged.
  constexpr Bytes device_staging = piece + parcel;

  // A piece of each array, three more for arithmetic and encoding, and a parcel's sums.
  constexpr Bytes host_staging = ((Sync::most_arrays + 3) * piece) + parcel;

  const Sync& sync = options.sync;
  const std::vector<WeightPiece> pieces = pieces_of(program, place);
  const std::int64_t in_flight =
      largest_size(parcels_by_fragment(sync, pieces, program.graph.parameters));
  footprint.buffers += (in_flight * sync.buffer_size()) + device_staging;
  if (!options.on_gpu) footprint.buffers += host_staging;

  const bool is_on_device = !options.on_gpu && options.offload_target == OffloadTarget::host;
  (is_on_device ? footprint.buffers : footprint.offloaded) +=
      array_length(pieces) * sync.state_size(options.is_evaluated);
}

}  // namespace

Footprint footprint_of(const Program& program, const Place& place,
                       const FootprintOptions& options) {
  const MemoryPlan plan = plan_memory(program, place);
  const auto held = [&](Content content) {
    return plan.fullest.at(static_cast<std::size_t>(content));
  };
  Footprint footprint{.weights = held(Content::weights),
                      .gradients = held(Content::gradients),
                      .optimizer = held(Content::optimizer),
                      .activations = held(Content::activations),
                      .scratch = scratch_of(program, place, options),
                      .offloaded = plan.offloaded};
  footprint.gaps = plan.total - footprint.block();
  if (options.scoring != nullptr) {
    const MemoryPlan beside = plan_memory_beside(*options.scoring, place, program, plan);
    footprint.buffers += options.adds_scoring_late ? within(beside, plan.total).annex
                                                   : std::max<Bytes>(beside.total - plan.total, 0);
  }
  if (options.sync.kind != SyncKind::step) add_rounds(footprint, program, place, options);

  if (options.on_gpu) {
    footprint.process = gpu_process + nccl_buffers(program, place, options.sync.islands);
    return footprint;
  }

  footprint.buffers += std::min(offload_staging_bytes, 4 * plan.offloaded);
  if (options.offload_target == OffloadTarget::host) footprint.buffers += plan.offloaded;
  const bool has_peers = options.sync.islands * rank_count(program.mesh) > 1;
  const std::int64_t instructions = std::ssize(program.ranks[place.pp]);
  footprint.process =
      cpu_process + (has_peers ? cpu_transport : 0) + convolution_kernels(program, place) +
      (bytes_per_node * std::ssize(program.graph.nodes)) + (bytes_per_instruction * instructions) +
      (bytes_per_traced_event *
       std::min(instructions * rank_count(program.mesh) / 2, most_traced_events)) +
      options.data_bytes;
  return footprint;
}

}  // namespace plait
