#include "train/sync/outer_state.h"

#include <algorithm>
#include <utility>

namespace plait {
namespace {

constexpr Bytes element_bytes = sizeof(float);
constexpr Bytes piece_bytes = WeightPiece::longest * element_bytes;

}  // namespace

OuterState::OuterState(const Sync& sync, bool is_evaluated, std::span<const WeightPiece> pieces,
                       const std::optional<Path>& folder, Device& device)
    : staging_(device.allocate_pinned(arrays * piece_bytes)) {
  const std::array<bool, arrays> is_kept = {sync.keeps_outer(), sync.keeps_momentum(),
                                            sync.keeps_unsent(), is_evaluated && sync.islands > 1};
  Bytes size = 0;
  for (int array = 0; array < arrays; ++array) {
    if (is_kept.at(array))
      begins_.at(array) = std::exchange(size, size + (array_length(pieces) * element_bytes));
  }
  if (size > 0) store_ = folder ? open_disk_store(*folder, size) : open_host_store(size);
}

Bytes OuterState::offset_of(Outer array, const WeightPiece& piece) const {
  return begin_of(array).value() + (piece.place * element_bytes);
}

std::span<std::byte> OuterState::pages_for(Outer array, const WeightPiece& piece) const {
  std::byte* const first = has(array) && is_in_memory()
                               ? store_->contents() + offset_of(array, piece)
                               : staging_.get() + (static_cast<int>(array) * piece_bytes);
  return {first,
          static_cast<std::size_t>(round_up(piece.own.size() * element_bytes, home_alignment))};
}

std::span<float> OuterState::read(Outer array, const WeightPiece& piece) {
  if (piece.own.empty()) return {};
  const std::span<std::byte> pages = pages_for(array, piece);
  if (!has(array)) {
    std::ranges::fill(pages, std::byte{0});
  } else if (!is_in_memory()) {
    store_->read(offset_of(array, piece), pages)();
  }
  return {reinterpret_cast<float*>(pages.data()), static_cast<std::size_t>(piece.own.size())};
}

void OuterState::write_back(Outer array, const WeightPiece& piece) {
  if (has(array) && !is_in_memory() && !piece.own.empty())
    store_->write(offset_of(array, piece), pages_for(array, piece))();
}

}  // namespace plait
