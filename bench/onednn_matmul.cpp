// onednn_matmul fp32|bf16 M K N SECONDS
// Repeats an [M, K] x [K, N] product for so long, and prints the least and the mean seconds.

#include <algorithm>
#include <chrono>
#include <dnnl.hpp>
#include <iostream>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

using dnnl::memory;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Random values, because some processors clock higher on zeros.
memory random_matrix(const memory::desc& layout, dnnl::stream& stream) {
  const memory::dims sizes = layout.get_dims();
  std::vector<float> values(sizes[0] * sizes[1]);
  std::mt19937 bits(std::random_device{}());
  std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-1, 1)(bits); });

  const memory::desc plain_layout(sizes, memory::data_type::f32, memory::format_tag::ab);
  memory plain(plain_layout, stream.get_engine(), values.data());
  memory matrix(layout, stream.get_engine());
  dnnl::reorder(plain, matrix).execute(stream, plain, matrix);
  stream.wait();
  return matrix;
}

struct Times {
  Seconds least;
  Seconds mean;
};

Times time_product(memory::data_type type, memory::dim m, memory::dim k, memory::dim n,
                   Seconds duration) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);

  // oneDNN chooses the weights' layout, and packing them is not timed: this is the ceiling.
  const dnnl::matmul::primitive_desc description(
      engine, memory::desc({m, k}, type, memory::format_tag::ab),
      memory::desc({k, n}, type, memory::format_tag::any),
      memory::desc({m, n}, type, memory::format_tag::ab));
  const dnnl::matmul product(description);
  const std::unordered_map<int, memory> arguments = {
      {DNNL_ARG_SRC, random_matrix(description.src_desc(), stream)},
      {DNNL_ARG_WEIGHTS, random_matrix(description.weights_desc(), stream)},
      {DNNL_ARG_DST, memory(description.dst_desc(), engine)}};

  Seconds fastest = Seconds::max();
  int count = 0;
  const auto begin = Clock::now();
  for (; Clock::now() < begin + duration; ++count) {
    const auto start = Clock::now();
    product.execute(stream, arguments);
    stream.wait();
    fastest = std::min<Seconds>(fastest, Clock::now() - start);
  }
  return {.least = fastest, .mean = (Clock::now() - begin) / count};
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 5 || (words[0] != "fp32" && words[0] != "bf16")) {
    std::cerr << "usage: onednn_matmul fp32|bf16 M K N SECONDS\n";
    return 2;
  }

  const auto type = words[0] == "fp32" ? memory::data_type::f32 : memory::data_type::bf16;
  const Times times = time_product(type, std::stol(words[1]), std::stol(words[2]),
                                   std::stol(words[3]), Seconds(std::stod(words[4])));
  std::cout << times.least.count() << ' ' << times.mean.count() << '\n';
}
