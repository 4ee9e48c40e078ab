#include "kernels/cpu/gemm.h"

#include <omp.h>

#include <algorithm>
#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"
#include "base/kernel_sizes.h"
#include "kernels/cpu/simd.h"

namespace plait::cpu {
namespace {

// Lengths vary between micro-batches, so there is no end to the shapes.
constexpr std::size_t most_primitives = 512;

using Memory = dnnl::memory;

bool has(dnnl::cpu_isa isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

bool has_arithmetic(DType dtype) {
  switch (dtype) {
    case DType::bf16: return has(dnnl::cpu_isa::avx512_core_bf16);
    case DType::fp16: return has(dnnl::cpu_isa::avx512_core_amx_fp16);
    default: return true;
  }
}

// Whether Plait's own kernel takes these 16-bit factors as they are.
bool runs_in_pairs(const Product& product) {
  const auto& [a, b, y, bias, accumulate] = product;
  const auto has_whole_pairs = [](const Matrix& terms) {
    return terms.columns % 2 == 0 && terms.pitch % 2 == 0;
  };
  return Gemm::pairs_up(a.stored.dtype()) && (a.transposed || has_whole_pairs(a.stored)) &&
         (!b.transposed || has_whole_pairs(b.stored));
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

}  // namespace

Product Product::part(Range rows, Range columns) const {
  const Range depth{0, a.columns()};
  return {.a = a.block(rows, depth),
          .b = b.block(depth, columns),
          .y = y.block(rows, columns),
          .bias = bias != nullptr ? bias + columns.begin : nullptr,
          .accumulate = accumulate};
}

Product Product::slice(Range depth) const {
  return {.a = a.block({0, y.rows}, depth),
          .b = b.block(depth, {0, y.columns}),
          .y = y,
          .bias = depth.begin == 0 ? bias : nullptr,
          .accumulate = accumulate || depth.begin > 0};
}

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
    : team_(team), workspace_(workspace), primitives_(std::make_unique<Primitives>()) {}

Gemm::~Gemm() = default;

void Gemm::multiply(const Product& product) {
  omp_set_num_threads(team_.size());  // for the calling thread only; oneDNN reads it

  const Blocks rows(product.y.rows, tile_side);
  const Blocks columns(product.y.columns, tile_side);
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    for (std::int64_t column = 0; column < columns.size(); ++column) {
      multiply_tile(product.part(rows[row], columns[column]));
    }
  }
}

void Gemm::multiply_tile(const Product& product) {
  const Matrix& y = product.y;
  const Blocks slices(product.a.columns(), slice_depth);

  // A 16-bit result is rounded once, from the whole sum.
  Scratch scratch(workspace_);
  const std::int64_t depth_at_once = runs_in_pairs(product) ? 2 * block_steps(true) : slice_depth;
  const bool direct = y.dtype() == DType::fp32 ||
                      (product.a.columns() <= depth_at_once && has_arithmetic(y.dtype()));
  Product sums = product;
  if (!direct) sums.y = scratch.matrix(y.rows, y.columns);

  for (std::int64_t slice = 0; slice < slices.size(); ++slice) {
    multiply_slice(sums.slice(slices[slice]));
  }
  if (!direct) convert(team_, sums.y, y);
}

void Gemm::multiply_slice(const Product& product) {
  if (product.a.stored.dtype() == DType::fp32 || runs_in_pairs(product)) {
    return multiply_packed(team_, workspace_, product);
  }

  Scratch scratch(workspace_);
  const Factor a = in_arithmetic_type(product.a, scratch);
  const Blocks panels(product.y.columns, panel_columns);
  for (std::int64_t index = 0; index < panels.size(); ++index) {
    Scratch panel_scratch(workspace_);
    Product panel = product.part({0, product.y.rows}, panels[index]);
    panel.a = a;
    panel.b = in_arithmetic_type(panel.b, panel_scratch);
    if (a.stored.dtype() == DType::fp32) {
      multiply_packed(team_, workspace_, panel);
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

bool Gemm::pairs_up(DType dtype) {
  return dtype == DType::bf16 && has_arithmetic(dtype) && has_pair_products();
}

std::string Gemm::describe() {
  return text("oneDNN {}.{}", dnnl::version()->major, dnnl::version()->minor);
}

}  // namespace plait::cpu
