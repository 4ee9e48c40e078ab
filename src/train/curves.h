// A run's metrics as TensorBoard's curves. Its own library writes them, in a child process.
#pragma once

#include "train/data/python.h"
#include "train/metrics.h"
#include "train/run_folder.h"

namespace plait {

class Curves {
 public:
  // Writes the steps in the run's metrics that its curves lack. Refuses if the library is missing.
  explicit Curves(const RunPaths& run) : Curves(run.curves(), run.metrics()) {}

  static void catch_up(const RunPaths& run) { const Curves unused(run); }
  static void require_library() { const Curves unused({}, {}); }

  void add(const StepMetrics& metrics) {
    python_.send(to_json(metrics));
    python_.next_line();
  }

 private:
  Curves(const Path& folder, const Path& metrics)
      : python_({"curves", "--out=" + folder.string(), "--metrics=" + metrics.string()}) {
    python_.next_line();
  }

  PythonCall python_;
};

}  // namespace plait
