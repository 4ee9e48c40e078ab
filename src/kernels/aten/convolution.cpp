// Convolution and pooling, on a whole image or on a band of its rows.
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward.h>

#include <array>
#include <limits>

#include "base/window.h"
#include "kernels/aten/images.h"

namespace plait::plain {
namespace {

using Pair = std::array<std::int64_t, 2>;
using Pieces = std::span<const at::Tensor>;

constexpr Pair no_gaps = {1, 1};
constexpr Pair zeros = {0, 0};
constexpr double below_all = -std::numeric_limits<double>::infinity();

// Maps a rank's rows of an image to what ATen slides the window over. ATen pads both ends alike, so
// a band comes with the padding that it needs. `halos` are the rows above and below, or none.
class Band {
 public:
  Band(const Attributes& attributes, const Extent& input, const Extent& output, Pieces halos)
      : window_(Window::of(attributes)),
        is_whole_(input.size == input.whole),
        halos_(halos),
        halo_(halos.empty() ? 0 : halos[0].size(1)),
        first_(input.first() - halo_),
        read_(window_.rows_for(output.ranges.front())),
        inside_(intersect(read_, {.end = input.whole})) {}

  [[nodiscard]] Pair size() const { return {window_.size, window_.size}; }
  [[nodiscard]] Pair stride() const { return {window_.stride, window_.stride}; }
  [[nodiscard]] Pair padding() const { return {is_whole_ ? window_.padding : 0, window_.padding}; }

  [[nodiscard]] at::Tensor gather(const at::Tensor& x, double fill) const {
    if (is_whole_) return channels_first(x);
    const at::Tensor joined = halos_.empty() ? x : at::cat({halos_[0], x, halos_[1]}, 1);
    const at::Tensor inside = joined.narrow(1, inside_.begin - first_, inside_.size());
    const std::int64_t above = inside_.begin - read_.begin;
    const std::int64_t below = read_.end - inside_.end;
    return channels_first(at::constant_pad_nd(inside, {0, 0, 0, 0, above, below}, fill));
  }

  // A tensor with the shape and strides of `gather`'s, and any contents.
  [[nodiscard]] at::Tensor stand_in(const at::Tensor& x) const {
    return channels_first(is_whole_ ? x
                                    : x.new_empty({x.size(0), read_.size(), x.size(2), x.size(3)}));
  }

  // The gradient of `gather`, into `dx` and the halos.
  void scatter(const at::Tensor& gradient, const at::Tensor& dx) const {
    if (is_whole_) {
      dx.copy_(channels_last(gradient));
      return;
    }
    const std::int64_t rows = dx.size(1);
    const at::Tensor joined =
        dx.new_zeros({dx.size(0), rows + (2 * halo_), dx.size(2), dx.size(3)});
    joined.narrow(1, inside_.begin - first_, inside_.size())
        .copy_(channels_last(gradient).narrow(1, inside_.begin - read_.begin, inside_.size()));
    dx.copy_(joined.narrow(1, halo_, rows));
    if (halos_.empty()) return;
    halos_[0].copy_(joined.narrow(1, 0, halo_));
    halos_[1].copy_(joined.narrow(1, halo_ + rows, halo_));
  }

 private:
  Window window_;
  bool is_whole_;
  Pieces halos_;
  std::int64_t halo_;   // the rows in each
  std::int64_t first_;  // of the upper halo; like the ranges, it counts rows of the whole image
  Range read_;
  Range inside_;
};

const Extent& height(const Tensor& image) { return image.dims[1]; }

Pieces from(const std::vector<at::Tensor>& operands, std::size_t first) {
  return Pieces(operands).subspan(first);
}

auto convolution_backward(const Band& band, const at::Tensor& dy, const at::Tensor& x,
                          const at::Tensor& weight, std::array<bool, 3> wanted) {
  return at::convolution_backward(channels_first(dy), x, weight, std::nullopt, band.stride(),
                                  band.padding(), no_gaps, /*transposed=*/false, zeros,
                                  /*groups=*/1, wanted);
}

auto largest(const Band& band, const at::Tensor& x) {
  return at::max_pool2d_with_indices(x, band.size(), band.stride(), band.padding());
}

double whole_area(const Tensor& image) {
  return static_cast<double>(image.dims[1].whole * image.dims[2].whole);
}

}  // namespace

void convolution(Operands& op) {
  const Band band(op.attributes, height(op.call.inputs[0]), height(op.call.outputs[0]),
                  from(op.in, 2));
  op.out[0].copy_(channels_last(at::convolution(band.gather(op.in[0], 0), op.in[1], std::nullopt,
                                                band.stride(), band.padding(), no_gaps,
                                                /*transposed=*/false, zeros, /*groups=*/1)));
}

void convolution_input_grad(Operands& op) {
  const Band band(op.attributes, height(op.call.outputs[0]), height(op.call.inputs[0]),
                  from(op.out, 1));
  const auto all = convolution_backward(band, op.in[0], band.stand_in(op.out[0]), op.in[1],
                                        {true, false, false});
  band.scatter(std::get<0>(all), op.out[0]);
}

void convolution_weight_grad(Operands& op) {
  const Band band(op.attributes, height(op.call.inputs[1]), height(op.call.inputs[0]),
                  from(op.in, 2));
  const at::Tensor weight = op.in[0].new_empty(op.out[0].sizes());  // only its shape is read
  at::Tensor x = band.gather(op.in[1], 0);

  // oneDNN's kernel for a strided 1 x 1 window overruns its workspace if the channels come last and
  // do not fill a vector (https://github.com/uxlfoundation/oneDNN/issues/6035).
  constexpr std::int64_t widest_vector = 16;
  if (x.is_cpu() && band.size()[0] == 1 && x.size(1) < widest_vector) x = x.contiguous();
  const auto all = convolution_backward(band, op.in[0], x, weight, {false, true, false});
  op.store(0, std::get<1>(all));
}

void max_pool(Operands& op) {
  const Band band(op.attributes, height(op.call.inputs[0]), height(op.call.outputs[0]),
                  from(op.in, 1));
  op.out[0].copy_(channels_last(std::get<0>(largest(band, band.gather(op.in[0], below_all)))));
}

// Finding the largest again is cheaper than keeping eight bytes for each.
void max_pool_grad(Operands& op) {
  const auto band_with = [&](Pieces halos) {
    return Band(op.attributes, height(op.call.inputs[1]), height(op.call.inputs[0]), halos);
  };
  const Band band = band_with(from(op.in, 2));
  const at::Tensor x = band.gather(op.in[1], below_all);
  const at::Tensor dx = at::max_pool2d_with_indices_backward(
      channels_first(op.in[0]), x, band.size(), band.stride(), band.padding(), no_gaps,
      /*ceil_mode=*/false, std::get<1>(largest(band, x)));
  band_with(from(op.out, 1)).scatter(dx, op.out[0]);
}

void mean_pool(Operands& op) {
  op.store(0, op.in[0].sum({1, 2}, /*keepdim=*/false, at::kFloat) / whole_area(op.call.inputs[0]));
}

void mean_pool_grad(Operands& op) {
  op.out[0].copy_((wide(op.in[0]) / whole_area(op.call.outputs[0])).unsqueeze(1));
}

void edges(Operands& op) {
  const std::int64_t rows = op.out[0].size(1);
  op.out[0].copy_(op.in[0].narrow(1, 0, rows));
  op.out[1].copy_(op.in[0].narrow(1, -rows, rows));
}

void edges_grad(Operands& op) {
  const std::int64_t rows = op.in[0].size(1);
  op.out[0].zero_();
  op.out[0].narrow(1, 0, rows).add_(op.in[0]);
  op.out[0].narrow(1, -rows, rows).add_(op.in[1]);
}

}  // namespace plait::plain
