#include "train/sync/footprint.h"

#include "train/sync/outer_state.h"
#include "train/sync/parcel.h"

namespace plait {
namespace {

constexpr Bytes piece_bytes = WeightPiece::longest * sizeof(float);
constexpr Bytes parcel_bytes = Parcel::usual_size * sizeof(float);

// A piece on its way to the island's other ranks, and a parcel that is being averaged.
constexpr Bytes device_staging = piece_bytes + parcel_bytes;

// A piece of each array, three more for arithmetic and encoding, and a parcel's sums.
constexpr Bytes host_staging = ((OuterState::arrays + 3) * piece_bytes) + parcel_bytes;

}  // namespace

void add_sync_memory(Footprint& footprint, const Sync& sync, bool is_evaluated,
                     const Program& program, const Place& place, const FootprintOptions& options) {
  if (sync.kind == SyncKind::step) return;
  const std::vector<WeightPiece> pieces = pieces_of(program, place);
  const std::int64_t in_flight =
      largest_size(parcels_by_fragment(sync, pieces, program.graph.parameters));
  footprint.buffers += (in_flight * sync.buffer_size()) + device_staging;
  if (!options.on_gpu) footprint.buffers += host_staging;

  const bool is_on_device = !options.on_gpu && options.offload_target == OffloadTarget::host;
  (is_on_device ? footprint.buffers : footprint.offloaded) +=
      array_length(pieces) * sync.state_size(is_evaluated);
}

}  // namespace plait
