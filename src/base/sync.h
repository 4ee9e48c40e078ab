// Training in islands: groups of ranks that each train a copy of the model, and reconcile the
// copies only now and then. This says how, and what it costs; docs/slow-links.md has the rules.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace plait {

enum class SyncKind : std::uint8_t { step, local_sgd, diloco };
enum class Compression : std::uint8_t { none, bf16, int8 };

// An island is consecutive ranks. All islands run one program, whose mesh is that of one island.
struct Sync {
  SyncKind kind = SyncKind::step;
  int islands = 1;
  std::int64_t every = 1;    // steps between two rounds of a parameter
  int fragments = 1;         // sets of parameters, whose rounds are evenly staggered
  std::int64_t overlap = 0;  // steps behind which a fragment travels, an equal part behind each
  Compression compression = Compression::none;
  double outer_rate = 1;
  double outer_momentum = 0;

  // No collective sums int8. Among few islands each sends its codes to all the others, and among
  // more it costs less to sum them as fp16.
  [[nodiscard]] constexpr bool trades_codes() const {
    return compression == Compression::int8 && islands <= 4;
  }

  // Of an element as it travels.
  [[nodiscard]] constexpr Bytes wire_size() const {
    if (compression == Compression::none) return 4;
    return trades_codes() ? 1 : 2;
  }

  // What an island sends in `every` steps for each trained element.
  [[nodiscard]] constexpr double bytes_sent() const {
    return static_cast<double>(wire_size() * (islands - 1)) * (trades_codes() ? 1 : 2.0 / islands);
  }

  // The fp32 arrays that an island keeps beside its weights. Plain local SGD needs none.
  static constexpr int most_arrays = 4;
  [[nodiscard]] constexpr bool keeps_unsent() const {
    return compression != Compression::none || overlap > 0;
  }
  [[nodiscard]] constexpr bool keeps_outer() const {
    return kind == SyncKind::diloco || keeps_unsent();
  }
  [[nodiscard]] constexpr bool keeps_momentum() const { return outer_momentum > 0; }

  // For each trained element. An island's ranks divide this state among them, whatever the ZeRO
  // stage, and keep it in host memory, or on disk under `--offload nvme`. During an evaluation they
  // also set their weights aside.
  [[nodiscard]] constexpr Bytes state_size(bool is_evaluated) const {
    if (kind == SyncKind::step) return 0;
    return size_of(DType::fp32) * (int{keeps_unsent()} + int{keeps_outer()} +
                                   int{keeps_momentum()} + int{is_evaluated && islands > 1});
  }

  // On the device, for each element in flight: with `overlap`, a rank's part of a whole fragment.
  [[nodiscard]] constexpr Bytes buffer_size() const {
    return wire_size() * (trades_codes() ? islands : 1);
  }
};

}  // namespace plait
