// Spares the host the launching of kernels that it has launched before.
//
// A rank's buffers never move, so each step makes the same calls on the same memory. They are held
// back until something else needs the stream, and a stretch of them that keeps coming is captured
// as one graph. Transfers, uploads and attention run between graphs, so layouts and documents may
// be anything.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cuda/warn.h"
#include "kernels/tensor.h"

namespace plait::fused {

using Work = std::function<void()>;

// A call that owns its attributes.
struct HeldCall {
  std::string op;
  Attributes attributes;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;

  [[nodiscard]] Call call() const { return {attributes, inputs, outputs}; }
};

class Replayer {
 public:
  // Runs the calls, and says whether they will always launch what they did now.
  using Run = std::function<bool(std::span<const HeldCall>)>;

  // Records what the work would launch, and returns what launches that. It may throw a RunError.
  using Capture = std::function<Work(const Work&)>;

  // With no `capture`, every stretch is run anew.
  Replayer(Run run, Capture capture, Warn warn);

  void hold(std::string_view op, const Call& call);

  // Queues what is held back. Call it before anything else uses the stream.
  void flush();

  // The GPU has run dry, so the next stretches are short, to feed it soon.
  void note_idle() { longest_ = shortest_limit; }

 private:
  static constexpr std::size_t shortest_limit = 8;

  using Digest = std::array<std::uint64_t, 2>;

  struct Stretch {
    int steady_runs = 0;
    Work replay;
  };

  void capture(Stretch& stretch, std::span<const HeldCall> calls);

  Run run_;
  Capture capture_;
  Warn warn_;

  std::vector<HeldCall> held_;
  std::size_t longest_ = shortest_limit;
  std::map<Digest, Stretch> stretches_;
  std::size_t captured_ = 0;
};

}  // namespace plait::fused
