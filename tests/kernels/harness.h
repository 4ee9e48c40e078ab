// Describes one call of a kernel as data, runs it on a device, and compares results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace plait::harness {

// A whole dimension, written as its size, or a share of one.
struct Dim : Extent {
  Dim(std::int64_t size) : Dim(size, {{.begin = 0, .end = size}}) {}
  Dim(std::int64_t whole, const Ranges& ranges);
  Dim(const Extent& extent) : Extent(extent) {}
};
using Dims = std::vector<Dim>;

// An operand on the host.
struct Array {
  DType dtype = DType::fp32;
  Dims dims;
  std::vector<std::byte> bytes;
  bool accumulate = false;

  [[nodiscard]] std::vector<float> floats() const;
  [[nodiscard]] std::vector<std::int64_t> integers() const;
};
using Arrays = std::vector<Array>;

Array floats(DType dtype, const Dims& dims, const std::vector<float>& values);
Array integers(const Dims& dims, const std::vector<std::int64_t>& values);
Array scalar(float value);

// The share of `array` that holds only these `ranges` of a dimension that is whole in it.
Array share_of(const Array& array, std::size_t dim, const Ranges& ranges);

// Makes operands of one compute type. Each differs from the last, and all are the same on every
// run.
class Maker {
 public:
  explicit Maker(DType dtype) : dtype_(dtype) {}

  // Uniform in [low, high).
  Array random(const Dims& dims, float low = -2, float high = 2);
  Array random_f32(const Dims& dims, float low = -2, float high = 2);
  Array random_integers(const Dims& dims, Range range);
  Array noise(const Dim& batch);

  // An output is full of NaN, unless the kernel is to add to it.
  [[nodiscard]] Array result(const Dims& dims) const;
  Array result_f32(const Dims& dims, bool accumulate = false);

 private:
  std::uint64_t next_word();
  Array uniform(DType dtype, const Dims& dims, float low, float high);

  DType dtype_;
  std::uint64_t counter_ = 0;
};

struct Case {
  std::string op;
  Attributes attributes;
  Arrays inputs;
  Arrays outputs;  // with their contents before the call

  // The first input shares its buffer with the first output of its shape.
  bool in_place = false;

  // A kernel may round intermediate values to the compute type, so even fp32 outputs are only as
  // exact as that type.
  bool rounds_inside = false;
};
using Cases = std::vector<Case>;

// The op, its attributes and its shapes, for a failure's message.
std::string describe(const Case& test);

// The CPU, or the first GPU if PLAIT_TEST_DEVICE is "cuda".
std::unique_ptr<Device> open_test_device(int threads = 1);

// The CPU with only the plain kernels.
std::unique_ptr<Device> open_reference_device();

// If given, it takes the place of `Device::run`.
using Launch = std::function<void(std::string_view op, const Call&)>;

// Returns the outputs. Also checks that the kernel writes neither to an input nor past an output.
Arrays run(Device& device, const Case& test, const Launch& launch = {});

// Each element may be off by a few roundings of its type, relative to itself plus a typical
// element.
void expect_close(const Array& actual, const Array& expected, DType precision);
void expect_close(const Case& test, const Arrays& actual, const Arrays& expected);

// What the plain kernels give on the CPU. A GPU rounds the head's logits and their gradient to the
// compute type, as autocast does, so `for_gpu` takes `head_loss` as the separate ops that do too.
Arrays plain_results(const Case& test, bool for_gpu);

// Compares `device` with the plain kernels on the CPU.
void expect_matches_plain(Device& device, const Case& test);

}  // namespace plait::harness
