#include "kernels/harness.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/random.h"
#include "support/device.h"

namespace plait::harness {
namespace {

// Follows every buffer. It is a NaN in each floating-point type, so reading it shows too.
constexpr Bytes guard_bytes = 256;
constexpr std::byte poison{0xFF};

Tensor layout(DType dtype, const Dims& dims) {
  return {.dtype = dtype, .dims = {dims.begin(), dims.end()}};
}

Array poisoned(DType dtype, const Dims& dims) {
  return {dtype, dims, std::vector<std::byte>(layout(dtype, dims).bytes(), poison)};
}

bool same_shape(const Array& a, const Array& b) {
  return std::ranges::equal(a.dims, b.dims, {}, &Extent::size, &Extent::size);
}

Tensor place(Device& device, const Array& array, std::vector<Memory>& memory) {
  Tensor tensor = layout(array.dtype, array.dims);
  tensor.data = memory.emplace_back(device.allocate(tensor.bytes() + guard_bytes)).get();
  tensor.accumulate = array.accumulate;
  if (array.dtype == DType::int64) tensor.host = array.bytes.data();

  device.upload(tensor.data, array.bytes.data(), tensor.bytes());
  device.fill(tensor.data + tensor.bytes(), guard_bytes, poison);
  return tensor;
}

std::vector<std::byte> fetch(Device& device, const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes() + guard_bytes);
  device.download(bytes.data(), tensor.data, tensor.bytes() + guard_bytes);
  EXPECT_EQ(std::count(bytes.end() - guard_bytes, bytes.end(), poison), guard_bytes)
      << "the kernel wrote past the end of a tensor";
  bytes.resize(tensor.bytes());
  return bytes;
}

// Two steps between neighbouring 16-bit values. In fp32 the order of a sum matters more.
double tolerance(DType precision) {
  switch (precision) {
    case DType::bf16: return 0x1p-6;
    case DType::fp16: return 0x1p-9;
    default: return 1e-5;
  }
}

double typical_size(const std::vector<float>& values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

std::string describe(const Array& array) {
  std::string result = text(" {}{}[", array.accumulate ? "+=" : "", name_of(array.dtype));
  for (const Dim& dim : array.dims) {
    result += dim.size == dim.whole ? text("{},", dim.size) : text("{}/{},", dim.size, dim.whole);
  }
  return result + "]";
}

}  // namespace

Dim::Dim(std::int64_t whole, const Ranges& ranges) : Extent{.whole = whole, .ranges = ranges} {
  for (const Range& range : ranges) size += range.size();
}

std::vector<float> Array::floats() const {
  std::vector<float> values(bytes.size() / size_of(dtype));
  widen(bytes.data(), dtype, values);
  return values;
}

std::vector<std::int64_t> Array::integers() const {
  std::vector<std::int64_t> values(bytes.size() / sizeof(std::int64_t));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

Array floats(DType dtype, const Dims& dims, const std::vector<float>& values) {
  Array array = poisoned(dtype, dims);
  if (values.size() * size_of(dtype) != array.bytes.size()) fail("the values do not fit the shape");
  narrow(values, dtype, array.bytes.data());
  return array;
}

Array integers(const Dims& dims, const std::vector<std::int64_t>& values) {
  Array array = poisoned(DType::int64, dims);
  if (values.size() * size_of(array.dtype) != array.bytes.size()) {
    fail("the values do not fit the shape");
  }
  std::memcpy(array.bytes.data(), values.data(), array.bytes.size());
  return array;
}

Array scalar(float value) { return floats(DType::fp32, {}, {value}); }

Array share_of(const Array& array, std::size_t dim, const Ranges& ranges) {
  const Tensor whole = layout(array.dtype, array.dims);
  const Bytes step = whole.count(dim + 1, whole.dims.size()) * size_of(array.dtype);

  Array share{.dtype = array.dtype, .dims = array.dims};
  share.dims[dim] = Dim(whole.size(dim), ranges);
  for (std::int64_t outer = 0; outer < whole.count(0, dim); ++outer) {
    const auto start = array.bytes.begin() + (outer * whole.size(dim) * step);
    for (const Range& range : ranges) {
      share.bytes.insert(share.bytes.end(), start + (range.begin * step),
                         start + (range.end * step));
    }
  }
  return share;
}

std::uint64_t Maker::next_word() { return random_word(0, counter_++); }

Array Maker::uniform(DType dtype, const Dims& dims, float low, float high) {
  std::vector<float> values(layout(dtype, dims).count());
  for (float& value : values) {
    value = low + ((high - low) * static_cast<float>(next_word() >> 40U) * 0x1p-24F);
  }
  return floats(dtype, dims, values);
}

Array Maker::random(const Dims& dims, float low, float high) {
  return uniform(dtype_, dims, low, high);
}

Array Maker::random_f32(const Dims& dims, float low, float high) {
  return uniform(DType::fp32, dims, low, high);
}

Array Maker::random_integers(const Dims& dims, Range range) {
  std::vector<std::int64_t> values(layout(DType::int64, dims).count());
  for (std::int64_t& value : values) {
    value = range.begin + static_cast<std::int64_t>(next_word() % range.size());
  }
  return integers(dims, values);
}

Array Maker::noise(const Dim& batch) {
  std::vector<std::int64_t> values(batch.size);
  for (std::int64_t& value : values) value = static_cast<std::int64_t>(next_word());
  return integers({batch}, values);
}

Array Maker::result(const Dims& dims) const { return poisoned(dtype_, dims); }

Array Maker::result_f32(const Dims& dims, bool accumulate) {
  Array array = accumulate ? random_f32(dims) : poisoned(DType::fp32, dims);
  array.accumulate = accumulate;
  return array;
}

std::string describe(const Case& test) {
  std::string result = test.op + (test.in_place ? " in place" : "");
  for (const auto& [name, setting] : test.attributes.all()) {
    const auto print = [](const auto& value) { return testing::PrintToString(value); };
    result += text(" {}={}", name, std::visit(print, setting));
  }
  for (const Array& input : test.inputs) result += describe(input);
  result += " ->";
  for (const Array& output : test.outputs) result += describe(output);
  return result;
}

std::unique_ptr<Device> open_test_device(int threads) {
  return open_device({.kind = test_device().kind, .threads = threads});
}

std::unique_ptr<Device> open_reference_device() { return open_device({.reference_kernels = true}); }

Arrays run(Device& device, const Case& test, const Launch& launch) {
  std::vector<Memory> memory;
  Call call{.attributes = test.attributes};
  for (const Array& input : test.inputs) call.inputs.push_back(place(device, input, memory));
  for (const Array& output : test.outputs) call.outputs.push_back(place(device, output, memory));
  if (test.in_place) {
    const auto output = std::ranges::find_if(
        test.outputs, [&](const Array& array) { return same_shape(array, test.inputs[0]); });
    call.outputs.at(output - test.outputs.begin()).data = call.inputs[0].data;
  }

  if (launch) {
    launch(test.op, call);
  } else {
    device.run(test.op, call);
  }

  for (std::size_t i = test.in_place ? 1 : 0; i < call.inputs.size(); ++i) {
    EXPECT_TRUE(fetch(device, call.inputs[i]) == test.inputs[i].bytes)
        << "input " << i << " changed";
  }
  Arrays results = test.outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i].bytes = fetch(device, call.outputs[i]);
    results[i].accumulate = false;
  }
  return results;
}

void expect_close(const Array& actual, const Array& expected, DType precision) {
  const std::vector<float> got = actual.floats();
  const std::vector<float> wanted = expected.floats();
  ASSERT_EQ(got.size(), wanted.size());

  const double typical = typical_size(wanted);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(wanted[i])) {
      ASSERT_NEAR(got[i], wanted[i], tolerance(precision) * (std::abs(wanted[i]) + typical))
          << "element " << i;
    } else {
      ASSERT_TRUE(got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i])))
          << "element " << i << " is " << got[i] << ", not " << wanted[i];
    }
  }
}

void expect_close(const Case& test, const Arrays& actual, const Arrays& expected) {
  ASSERT_EQ(actual.size(), expected.size()) << describe(test);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(text("output {} of {}", i, describe(test)));
    expect_close(actual[i], expected[i],
                 test.rounds_inside ? test.inputs[0].dtype : actual[i].dtype);
  }
}

Arrays plain_results(const Case& test, bool for_gpu) {
  const auto cpu = open_reference_device();
  if (!for_gpu || test.op != "head_loss") return run(*cpu, test);

  const auto& [in, out] = std::tie(test.inputs, test.outputs);
  const auto product = [&](const Attributes& attributes, const Arrays& factors, const Array& y) {
    return run(*cpu, {"matmul", attributes, factors, {y}})[0];
  };
  const Array room = poisoned(in[0].dtype, {in[0].dims[0], in[0].dims[1], in[1].dims[0]});
  Arrays factors{in[0], in[1]};
  factors.insert(factors.end(), in.begin() + 4, in.end());
  const Array logits = product({{"depth", 1}, {"transpose_b", true}}, factors, room);

  const Array sums = poisoned(DType::fp32, {1, in[0].dims[0], in[0].dims[1]});
  const Array lse = run(*cpu, {"log_sum_exp", {}, {logits}, {sums}})[0];
  const Arrays loss = run(*cpu, {"cross_entropy", {}, {logits, lse, in[2], in[3]}, {out[0], room}});

  Arrays results{loss[0]};
  if (out.size() > 1) results.push_back(product({{"depth", 1}}, {loss[1], in[1]}, out[1]));
  if (out.size() > 2) {
    results.push_back(product({{"depth", 2}, {"transpose_a", true}}, {loss[1], in[0]}, out[2]));
  }
  if (out.size() > 3) results.push_back(run(*cpu, {"sum", {}, {loss[1]}, {out[3]}})[0]);
  return results;
}

void expect_matches_plain(Device& device, const Case& test) {
  SCOPED_TRACE(test.op);
  expect_close(test, run(device, test), plain_results(test, device.kind() == DeviceKind::cuda));
}

}  // namespace plait::harness
