#include "kernels/cuda/replayer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/random.h"

namespace plait::fused {
namespace {

constexpr std::size_t longest_limit = 128;
constexpr std::size_t fewest_calls_in_graph = 2;
constexpr int runs_before_capture = 2;

// Rows of many lengths make stretches without end.
constexpr std::size_t most_graphs = 4096;
constexpr std::size_t most_stretches = 16 * most_graphs;

// 128 bits of everything that a kernel may ask of its call, so that two never meet by chance.
class Hasher {
 public:
  [[nodiscard]] std::array<std::uint64_t, 2> digest() const { return lanes_; }

  void add(std::int64_t number) {
    lanes_[0] = mix(lanes_[0] + number);
    lanes_[1] = mix(lanes_[1] ^ lanes_[0]) + number;
  }
  void add(bool flag) { add(std::int64_t{flag}); }
  void add(double number) { add(std::bit_cast<std::int64_t>(number)); }
  void add(const std::string& word) { add(static_cast<std::int64_t>(hash_text(word))); }
  void add(Range range) { add(range.begin, range.end); }
  void add(const Extent& extent) { add(extent.size, extent.whole, extent.ranges); }

  void add(const Tensor& tensor) {
    add(reinterpret_cast<std::int64_t>(tensor.data), static_cast<std::int64_t>(tensor.dtype),
        tensor.accumulate, tensor.dims);
  }

  void add(const HeldCall& call) {
    add(call.op, call.inputs, call.outputs);
    for (const auto& [name, setting] : call.attributes.all()) {
      add(name);
      std::visit([this](const auto& value) { add(value); }, setting);
    }
  }

  template <typename T>
  void add(const std::vector<T>& list) {
    add(std::ssize(list));
    for (const T& item : list) add(item);
  }

  template <typename First, typename Second, typename... Rest>
  void add(const First& first, const Second& second, const Rest&... rest) {
    add(first);
    add(second, rest...);
  }

 private:
  std::array<std::uint64_t, 2> lanes_{1, 2};
};

}  // namespace

Replayer::Replayer(Run run, Capture capture, Warn warn)
    : run_(std::move(run)), capture_(std::move(capture)), warn_(std::move(warn)) {}

// An `add` at the limit waits for one more call, which may be a norm that joins it.
void Replayer::hold(std::string_view op, const Call& call) {
  held_.push_back({std::string(op), call.attributes, call.inputs, call.outputs});
  if (held_.size() < longest_ || (op == "add" && held_.size() == longest_)) return;
  longest_ = std::min(2 * longest_, longest_limit);
  flush();
}

void Replayer::flush() {
  const std::vector<HeldCall> calls = std::exchange(held_, {});
  if (!capture_ || calls.size() < fewest_calls_in_graph) {
    run_(calls);
    return;
  }

  if (stretches_.size() >= most_stretches) {
    std::erase_if(stretches_, [](const auto& entry) { return !entry.second.replay; });
  }
  Hasher hasher;
  hasher.add(calls);
  Stretch& stretch = stretches_[hasher.digest()];
  if (!stretch.replay && stretch.steady_runs >= runs_before_capture && captured_ < most_graphs) {
    capture(stretch, calls);
  }

  if (stretch.replay) {
    stretch.replay();
  } else if (run_(calls)) {
    stretch.steady_runs = std::min(stretch.steady_runs + 1, runs_before_capture);
  }
}

void Replayer::capture(Stretch& stretch, std::span<const HeldCall> calls) {
  try {
    stretch.replay = capture_([&] { run_(calls); });
    ++captured_;
  } catch (const RunError& error) {
    capture_ = nullptr;
    warn_(text("a CUDA graph could not be captured ({}), so kernels are launched one by one",
               error.what()));
  }
}

}  // namespace plait::fused
