// Products of large matrices in fp32 or bf16. A block of `b` is packed to stay in the second-level
// cache, and the panels of `a` pass by it. Unless `a` is transposed they are read in place, each
// being fetched while the one before is multiplied, which spares the copy that a library's sgemm
// makes.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/kernel_sizes.h"
#include "kernels/cpu/simd/patch.h"
#include "kernels/cpu/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::HWY_NAMESPACE {

// A block takes up to half of the cache, or a quarter on the CPUs with pairs, where that is faster.
// Many threads get narrow ones, since each packs its own.
inline std::int64_t block_columns(std::int64_t columns, std::int64_t depth, int threads) {
  static const Bytes cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  const Bytes room = cache / (multiplies_pairs ? 4 : 2);
  const std::int64_t fitting = room / (depth * 4);
  const std::int64_t share = round_up(divide_up(columns, threads), strip_columns);
  return std::clamp<std::int64_t>(std::min(fitting, share), 96, most_block_columns) /
         strip_columns * strip_columns;
}

// One slice of the summed dimension of `a`, in whole panels.
class Panels {
 public:
  Panels(const Team& team, const Factor& a, Scratch& scratch)
      : is_packed(a.transposed),
        depth(divide_up(a.columns(), terms_in_step(a.stored.dtype()))),
        rows_in_place_(is_packed ? 0 : a.rows() / panel_rows * panel_rows),
        stored_(as_steps(a.stored)),
        copy_(scratch.array<float>(round_up(a.rows() - rows_in_place_, panel_rows) * depth)) {
    if (is_packed) {
      team.split(depth, a.rows(), [&](Range steps, int /*thread*/) {
        pack_strips<panel_rows>(a.stored, steps, copy_);
      });
    } else if (rows_in_place_ < a.rows()) {
      std::fill_n(copy_, panel_rows * depth, 0);
      for (std::int64_t row = rows_in_place_; row < a.rows(); ++row) {
        std::memcpy(start(row), stored_[row].data, depth * sizeof(float));
      }
    }
  }

  // Of the panel with this first row.
  [[nodiscard]] float* start(std::int64_t row) const {
    return row < rows_in_place_ ? stored_[row].floats() : copy_ + ((row - rows_in_place_) * depth);
  }
  [[nodiscard]] std::int64_t pitch(std::int64_t row) const {
    return row < rows_in_place_ ? stored_.pitch : depth;
  }

  const bool is_packed;
  const std::int64_t depth;  // in steps

 private:
  std::int64_t rows_in_place_;
  Matrix stored_;
  float* copy_;  // of the other rows
};

using PanelKernel = void (*)(const Patch&);

template <bool is_paired, bool is_packed>
PanelKernel kernel_for(std::int64_t columns) {
  if (columns > 2 * lane_count) return multiply_panel<is_paired, is_packed, strip_vectors>;
  return columns > lane_count ? multiply_panel<is_paired, is_packed, 2>
                              : multiply_panel<is_paired, is_packed, 1>;
}

inline PanelKernel kernel_for(const Factor& a, std::int64_t columns) {
  if (a.stored.dtype() == DType::fp32) {
    return a.transposed ? kernel_for<false, true>(columns) : kernel_for<false, false>(columns);
  }
  return a.transposed ? kernel_for<multiplies_pairs, true>(columns)
                      : kernel_for<multiplies_pairs, false>(columns);
}

// Completes `patch` for a part of the result, which may be smaller than a patch.
inline void multiply_into(const Matrix& y, const float* bias, bool accumulate, PanelKernel kernel,
                          Patch& patch) {
  static constexpr std::array<float, strip_columns> zeros{};
  const bool has_both = accumulate && bias != nullptr;
  if (bias == nullptr) bias = zeros.data();

  if (y.rows == panel_rows && y.columns % lane_count == 0 && !has_both) {
    patch.y = y.first;
    patch.y_pitch = y.pitch;
    patch.start = accumulate ? y.first.floats() : bias;
    patch.start_pitch = accumulate ? y.pitch : 0;
    return kernel(patch);
  }

  std::array<float, panel_rows * strip_columns> sums;
  patch.y = sums.data();
  patch.y_pitch = strip_columns;
  patch.start = zeros.data();
  patch.start_pitch = 0;
  kernel(patch);
  for (std::int64_t row = 0; row < y.rows; ++row) {
    float* own = sums.data() + (row * strip_columns);
    for (std::int64_t i = 0; i < y.columns; ++i) {
      own[i] += (accumulate ? y[row].floats()[i] : 0) + bias[i];
    }
    copy_row(own, y[row], y.columns);
  }
}

// Makes some rows of a product whose `b` is one block. `room` is for packing that. Packing would
// mostly wait for memory, so the last patches fetch the block that comes next.
inline void multiply_block(const Product& product, const Panels& panels, Range rows, float* room,
                           Ahead next_block) {
  const auto& [a, b, y, bias, accumulate] = product;
  pack_strips<strip_columns>(b, room);

  constexpr std::int64_t lines_a_patch = 48;
  const std::int64_t strips = divide_up(y.columns, strip_columns);
  std::int64_t patches_left = strips * divide_up(rows.size(), panel_rows);
  const std::int64_t panel_share = divide_up(panel_rows, strips);
  const std::int64_t block_share =
      std::max(divide_up(next_block.rows, patches_left),
               lines_a_patch / std::max<std::int64_t>(next_block.lines, 1));

  Patch patch{.depth = panels.depth};
  for (std::int64_t row = rows.begin; row < rows.end; row += panel_rows) {
    const Range down{row, std::min(row + panel_rows, rows.end)};
    patch.a = panels.start(row);
    patch.a_pitch = panels.pitch(row);
    Ahead next_panel = Ahead::of({panels.start(down.end < rows.end ? down.end : rows.begin),
                                  panel_rows, panels.depth, patch.a_pitch});

    for (std::int64_t column = 0; column < y.columns; column += strip_columns) {
      const bool is_due = --patches_left * block_share < next_block.rows;
      patch.b = room + (column * patch.depth);
      patch.ahead = {next_panel.take(panel_share), next_block.take(is_due ? block_share : 0)};
      const Range across{column, std::min(column + strip_columns, y.columns)};
      multiply_into(y.block(down, across), bias != nullptr ? bias + column : nullptr, accumulate,
                    kernel_for(a, across.size()), patch);
    }
  }
}

inline void multiply_large(const Team& team, Workspace& workspace, const Product& product) {
  const std::int64_t rows = product.y.rows;
  const std::int64_t each = terms_in_step(product.a.stored.dtype());
  const Blocks slices(product.a.columns(), block_steps(multiplies_pairs) * each,
                      line_floats * each);
  const Blocks blocks(
      product.y.columns,
      block_columns(product.y.columns, divide_up(slices[0].size(), each), team.size()),
      strip_columns);

  // The rows are cut only so far that all threads have equally many tasks.
  const std::int64_t cuts = team.size() / std::gcd(team.size(), blocks.size());
  const Blocks parts(rows, round_up(divide_up(rows, cuts), panel_rows), panel_rows);

  Scratch scratch(workspace);
  const Matrix rooms = scratch.matrix(
      team.size(), divide_up(slices[0].size(), each) * round_up(blocks[0].size(), strip_columns));
  for (std::int64_t index = 0; index < slices.size(); ++index) {
    const Product slice = product.slice(slices[index]);
    Scratch slice_scratch(workspace);
    const Panels panels(team, slice.a, slice_scratch);

    const std::int64_t cost = parts[0].size() * rooms.columns / lane_count;
    team.split(blocks.size() * parts.size(), cost, [&](Range tasks, int thread) {
      for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
        const bool is_last = task + 1 == tasks.end;
        Ahead next;
        if (!is_last || index + 1 < slices.size()) {
          const Range columns = blocks[(is_last ? tasks.begin : task + 1) / parts.size()];
          next = Ahead::of(product.b.block(slices[is_last ? index + 1 : index], columns).stored);
        }
        multiply_block(slice.part({0, rows}, blocks[task / parts.size()]), panels,
                       parts[task % parts.size()], rooms[thread].floats(), next);
      }
    });
  }
}

}  // namespace plait::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
