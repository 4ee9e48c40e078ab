#include "kernels/cpu/onednn.h"

#include <omp.h>

#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"

namespace plait::cpu {
namespace {

// Lengths vary between micro-batches, so there is no end to the shapes.
constexpr std::size_t most_primitives = 512;

using Memory = dnnl::memory;

bool has(dnnl::cpu_isa isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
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

class Primitives final : public Onednn {
 public:
  explicit Primitives(int threads) : threads_(threads) {}

  [[nodiscard]] bool has_arithmetic(DType dtype) const override {
    return has(dtype == DType::bf16 ? dnnl::cpu_isa::avx512_core_bf16
                                    : dnnl::cpu_isa::avx512_core_amx_fp16);
  }

  void multiply(const Product& product, Scratch& scratch) override {
    omp_set_num_threads(threads_);  // for the calling thread only; oneDNN reads it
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

  int threads_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Plan> plans_;
};

}  // namespace

std::unique_ptr<Onednn> open_onednn(int threads) { return std::make_unique<Primitives>(threads); }

std::string describe_onednn() {
  return text("oneDNN {}.{}", dnnl::version()->major, dnnl::version()->minor);
}

}  // namespace plait::cpu
