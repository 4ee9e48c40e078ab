#include "kernels/cpu/gemm.h"

#include <malloc.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"
#include "kernels/cpu/simd.h"

namespace plait::cpu {
namespace {

// A product is cut into tiles of `y`, a tile into slices of the summed dimension, and a slice into
// panels of columns. That bounds the scratch memory.
constexpr std::int64_t tile_rows = 4096;
constexpr std::int64_t tile_columns = 4096;
constexpr std::int64_t slice_depth = 4096;
constexpr std::int64_t panel_columns = 1024;

// Lengths vary between micro-batches, so there is no end to the shapes.
constexpr std::size_t most_primitives = 512;

using Memory = dnnl::memory;

bool has_arithmetic(DType dtype) {
  const auto has = [](dnnl::cpu_isa isa) {
    const auto wanted = static_cast<unsigned>(isa);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
  };
  switch (dtype) {
    case DType::bf16: return has(dnnl::cpu_isa::avx512_core_bf16);
    case DType::fp16: return has(dnnl::cpu_isa::avx512_core_amx_fp16);
    default: return true;
  }
}

Memory::desc layout_of(const Factor& factor) {
  const std::int64_t pitch = factor.stored.pitch;
  const DType dtype = factor.stored.dtype();
  const Memory::data_type type = dtype == DType::fp32   ? Memory::data_type::f32
                                 : dtype == DType::bf16 ? Memory::data_type::bf16
                                                        : Memory::data_type::f16;
  return {{factor.rows(), factor.columns()},
          type,
          factor.transposed ? Memory::dims{1, pitch} : Memory::dims{pitch, 1}};
}

Memory::desc bias_layout(const Product& product) {
  if (product.bias == nullptr) return {};
  return layout_of({{product.bias, 1, product.y.columns}});
}

// sgemm takes its packing buffer from malloc on each call. Left to itself, glibc would return it to
// the system each time, and the next call would fault every page in again.
void keep_freed_buffers() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  mallopt(M_MXFAST, 0);
}

// That buffer is aligned, so glibc cuts a scrap off each end. If it keeps those in its caches of
// small blocks, the buffer's hole is too short for the next call, and the heap grows by tens of
// MiB, which no forecast of memory could follow. Full caches take no scraps.
void fill_small_block_caches() {
  for (std::size_t size = 24; size <= 1032; size += 16) {
    std::array<void* volatile, 7> blocks{};
    for (auto& block : blocks) block = ::operator new(size);
    for (auto& block : blocks) ::operator delete(block);
  }
}

// With a transposed `a`, as in every weight's gradient, this is up to half again as fast as the
// matmul.
void sgemm(const Product& product) {
  const auto& [a, b, y, bias, accumulate] = product;
  for (std::int64_t row = 0; bias != nullptr && row < y.rows; ++row) {
    float* const sums = y[row].floats();
    if (accumulate) {
      std::transform(bias, bias + y.columns, sums, sums, std::plus());
    } else {
      std::copy_n(bias, y.columns, sums);
    }
  }
  if (y.columns * a.columns() > 1 << 15) fill_small_block_caches();
  const dnnl::status status =
      dnnl::sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', y.rows, y.columns,
                  a.columns(), 1, a.stored.first.floats(), a.stored.pitch, b.stored.first.floats(),
                  b.stored.pitch, accumulate || bias != nullptr ? 1 : 0, y.first.floats(), y.pitch);
  if (status != dnnl::status::success)
    fail("matmul: oneDNN's sgemm failed, perhaps for lack of memory");
}

// The part of a product that makes one block of `y`.
Product part_of(const Product& whole, Range rows, Range columns) {
  const Range depth{0, whole.a.columns()};
  return {.a = whole.a.block(rows, depth),
          .b = whole.b.block(depth, columns),
          .y = whole.y.block(rows, columns),
          .bias = whole.bias != nullptr ? whole.bias + columns.begin : nullptr,
          .accumulate = whole.accumulate};
}

}  // namespace

// Runs a product of 16-bit factors on oneDNN's matmul.
class Gemm::Primitives {
 public:
  void run(const Product& product, Scratch& scratch) {
    const Plan& plan = plan_for(product);
    const auto at = [&](const Memory::desc& layout, void* data) {
      return Memory(layout, engine_, data);
    };

    plan.matmul.execute(
        stream_, {{DNNL_ARG_SRC, at(layout_of(product.a), product.a.stored.first.data)},
                  {DNNL_ARG_WEIGHTS, at(layout_of(product.b), product.b.stored.first.data)},
                  {DNNL_ARG_BIAS, at(bias_layout(product), product.bias)},
                  {DNNL_ARG_DST, at(layout_of({product.y}), product.y.first.data)},
                  {DNNL_ARG_SCRATCHPAD,
                   at(plan.scratch, scratch.bytes(static_cast<Bytes>(plan.scratch.get_size())))}});
    stream_.wait();
  }

 private:
  struct Plan {
    dnnl::matmul matmul;
    Memory::desc scratch;
  };

  using Key = std::array<std::int64_t, 12>;

  const Plan& plan_for(const Product& product) {
    const auto& [a, b, y, bias, accumulate] = product;
    const Key key{y.rows,
                  y.columns,
                  a.columns(),
                  a.stored.pitch,
                  b.stored.pitch,
                  y.pitch,
                  a.transposed,
                  b.transposed,
                  bias != nullptr,
                  accumulate,
                  static_cast<int>(a.stored.dtype()),
                  static_cast<int>(y.dtype())};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;

    if (plans_.size() == most_primitives) plans_.clear();
    return plans_.emplace(key, make_plan(product)).first->second;
  }

  [[nodiscard]] Plan make_plan(const Product& product) const {
    dnnl::primitive_attr options;
    options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (product.accumulate) {
      dnnl::post_ops then;
      then.append_sum();
      options.set_post_ops(then);
    }

    const dnnl::matmul::primitive_desc matmul(engine_, layout_of(product.a), layout_of(product.b),
                                              bias_layout(product), layout_of({product.y}),
                                              options);
    return {.matmul = dnnl::matmul(matmul), .scratch = matmul.scratchpad_desc()};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Plan> plans_;
};

Gemm::Gemm(const Team& team, Workspace& workspace)
    : team_(team), workspace_(workspace), primitives_(std::make_unique<Primitives>()) {
  keep_freed_buffers();
}

Gemm::~Gemm() = default;

void Gemm::multiply(const Product& product) {
  omp_set_num_threads(team_.size());  // for the calling thread only; oneDNN reads it

  const Blocks rows(product.y.rows, tile_rows);
  const Blocks columns(product.y.columns, tile_columns);
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    for (std::int64_t column = 0; column < columns.size(); ++column) {
      multiply_tile(part_of(product, rows[row], columns[column]));
    }
  }
}

void Gemm::multiply_tile(const Product& product) {
  const Matrix& y = product.y;
  const Blocks slices(product.a.columns(), slice_depth);

  // A 16-bit result is rounded once, from the whole sum.
  Scratch scratch(workspace_);
  const bool direct = y.dtype() == DType::fp32 || (slices.size() == 1 && has_arithmetic(y.dtype()));
  const Matrix sums = direct ? y : scratch.matrix(y.rows, y.columns);

  for (std::int64_t slice = 0; slice < slices.size(); ++slice) {
    multiply_slice({.a = product.a.block({0, y.rows}, slices[slice]),
                    .b = product.b.block(slices[slice], {0, y.columns}),
                    .y = sums,
                    .bias = slice == 0 ? product.bias : nullptr,
                    .accumulate = product.accumulate || slice > 0});
  }
  if (!direct) convert(team_, sums, y);
}

void Gemm::multiply_slice(const Product& product) {
  Scratch scratch(workspace_);
  const Factor a = in_arithmetic_type(product.a, scratch);

  const bool is_fp32 = product.b.stored.dtype() == DType::fp32;
  const Blocks panels(product.y.columns, is_fp32 ? tile_columns : panel_columns);
  for (std::int64_t index = 0; index < panels.size(); ++index) {
    Scratch panel_scratch(workspace_);
    Product panel = part_of(product, {0, product.y.rows}, panels[index]);
    panel.a = a;
    panel.b = in_arithmetic_type(panel.b, panel_scratch);
    if (a.stored.dtype() == DType::fp32) {
      sgemm(panel);
    } else {
      primitives_->run(panel, panel_scratch);
    }
  }
}

// oneDNN emulates a type that the CPU lacks at a fraction of the speed of fp32, or not at all.
Factor Gemm::in_arithmetic_type(const Factor& factor, Scratch& scratch) const {
  if (has_arithmetic(factor.stored.dtype())) return factor;

  const Matrix wide = scratch.matrix(factor.stored.rows, factor.stored.columns);
  convert(team_, factor.stored, wide);
  return {.stored = wide, .transposed = factor.transposed};
}

std::string Gemm::describe() {
  return text("oneDNN {}.{}", dnnl::version()->major, dnnl::version()->minor);
}

}  // namespace plait::cpu
