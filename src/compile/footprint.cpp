#include "compile/footprint.h"

#include <algorithm>

#include "base/build.h"
#include "compile/memory_beside.h"
#include "compile/nccl_memory.h"
#include "compile/parcels.h"
#include "compile/placement.h"
#include "compile/scratch.h"

namespace plait {
namespace {

constexpr Bytes mebibyte = Bytes{1} << 20;
constexpr Bytes wide = size_of(DType::fp32);

// Measured with conda-forge's CPU build of LibTorch.
constexpr Bytes cpu_process = 151 * mebibyte;
constexpr Bytes cuda_libraries = 227 * mebibyte;  // with PyPI's build for CUDA 13
constexpr Bytes cpu_transport = 8 * mebibyte;
constexpr Bytes convolution_code = 20 * mebibyte;
constexpr Bytes bytes_per_convolution = Bytes{192} << 10;  // oneDNN compiles a kernel for each
constexpr Bytes freed_heap = 96 * mebibyte;  // glibc keeps freed blocks of up to 32 MiB
constexpr Bytes bytes_per_node = 2048;
constexpr Bytes bytes_per_instruction = 192;
constexpr Bytes bytes_per_traced_event = 512;

// CUDA's context and the kernels that a run loads, as measured on an H100.
constexpr Bytes gpu_process = 700 * mebibyte;

Bytes convolution_kernels(const Program& program, const Place& place) {
  const std::int64_t count = std::ranges::count_if(program.graph.nodes, [&](const Node& node) {
    return is_convolution(node) && runs_on(node, place.pp, program.mesh.pp);
  });
  return count == 0 ? 0 : convolution_code + (count * bytes_per_convolution);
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
                      .scratch = options.on_gpu
                                     ? gpu_scratch(program, place)
                                     : cpu_scratch(program, place, options.threads, this_build),
                      .offloaded = plan.offloaded};
  footprint.gaps = plan.total - footprint.block();
  if (options.scoring != nullptr) {
    const MemoryPlan beside = plan_memory_beside(*options.scoring, place, program, plan);
    footprint.buffers += options.adds_scoring_late ? within(beside, plan).annex
                                                   : std::max<Bytes>(beside.total - plan.total, 0);
    footprint.offloaded = std::max(plan.offloaded, beside.offloaded);
  }
  const Bytes stored = footprint.offloaded;  // before the rounds add theirs
  if (options.sync.kind != SyncKind::step) add_rounds(footprint, program, place, options);

  if (options.on_gpu) {
    footprint.process = gpu_process + nccl_buffers(program, place, options.sync.islands);
    return footprint;
  }

  // Only the tuned kernels reuse one workspace. Others' freed temporaries stay resident for a
  // while.
  if (!this_build.has_tuned_kernels) footprint.scratch += std::min(footprint.scratch, freed_heap);
  footprint.buffers += std::min(offload_staging_bytes, 4 * stored);
  if (options.offload_target == OffloadTarget::host) footprint.buffers += stored;
  footprint.buffers += options.step_bytes / program.mesh.dp / options.sync.islands;
  const bool has_peers = options.sync.islands * rank_count(program.mesh) > 1;
  const std::int64_t instructions = std::ssize(program.ranks[place.pp]);
  footprint.process = cpu_process + (this_build.has_cuda ? cuda_libraries : 0) +
                      (has_peers ? cpu_transport : 0) + convolution_kernels(program, place) +
                      (bytes_per_node * std::ssize(program.graph.nodes)) +
                      (bytes_per_instruction * instructions) +
                      (bytes_per_traced_event *
                       std::min(instructions * rank_count(program.mesh) / 2, most_traced_events)) +
                      options.data_bytes;
  return footprint;
}

}  // namespace plait
