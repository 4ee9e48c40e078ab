// A run's metrics as TensorBoard's curves. Its own library writes them, in a child process.
#pragma once

#include <cstdint>

#include "train/data/python.h"
#include "train/metrics.h"

namespace plait {

class Curves {
 public:
  // Refuses if the library is missing. Writes nothing before the first step is added.
  Curves(const Path& folder, std::int64_t first_step)
      : python_(
            {"curves", "--out=" + folder.string(), "--first-step=" + std::to_string(first_step)}) {
    python_.next_line();
  }

  static void require_library() { const Curves unused({}, 0); }

  void add(const StepMetrics& metrics) {
    python_.send(to_json(metrics));
    python_.next_line();
  }

 private:
  PythonCall python_;
};

}  // namespace plait
