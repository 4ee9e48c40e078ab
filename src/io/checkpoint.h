// Checkpoints: CHECKPOINTS/step-N/ holds a manifest and, for each slot, fp32 safetensors keyed by
// parameter name. Nothing in them depends on the layout. See docs/formats.md.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/parameter.h"
#include "io/tensor_set.h"

namespace plait {

// Where the next step starts. Both count from 0.
struct DataPosition {
  std::int64_t epoch = 0;
  std::int64_t row = 0;

  bool operator==(const DataPosition&) const = default;
};

struct Manifest {
  std::int64_t step = 0;     // steps done
  std::int64_t updates = 0;  // those of them that were applied
  double loss_scale = 1;
  std::int64_t steps_at_scale = 0;  // since the loss scale last changed
  DataPosition data;
  std::map<std::string, std::string> job;  // the settings that a resumed run must share

  bool operator==(const Manifest&) const = default;
};

// Every rank constructs one, which touches no file. Then, with a barrier after each line:
//
//   one rank    begin()
//   every rank  write(...) for the elements that it owns, then finish()
//   one rank    commit(), only if every rank succeeded, and then prune_checkpoints(...)
class CheckpointWriter {
 public:
  CheckpointWriter(const Path& checkpoints, Manifest manifest,
                   std::span<const Parameter> parameters, std::span<const std::string> slots);

  // What the tensors take on the disk, for a check of free space.
  [[nodiscard]] Bytes size() const;

  void begin() const;
  void write(std::string_view slot, const Parameter& parameter, std::int64_t begin,
             std::span<const float> values);
  void finish();
  void commit() const;

 private:
  Path folder_;
  Path staging_;
  Manifest manifest_;
  std::map<std::string, TensorSetWriter, std::less<>> slots_;
};

// Refuses a manifest that is damaged or of a later version.
Manifest read_manifest(const Path& checkpoint);

class CheckpointReader {
 public:
  // Refuses a checkpoint that lacks one of the slots or parameters, or is damaged.
  CheckpointReader(const Path& checkpoint, std::span<const Parameter> parameters,
                   std::span<const std::string> slots);

  void read(std::string_view slot, const Parameter& parameter, std::int64_t begin,
            std::span<float> values) const;

 private:
  std::map<std::string, TensorSetReader, std::less<>> slots_;
};

// The committed checkpoint with the highest step. `checkpoints` need not exist.
std::optional<Path> last_checkpoint(const Path& checkpoints);

// Deletes all but the last `keep`, which is at least 1.
void prune_checkpoints(const Path& checkpoints, std::int64_t keep);

// Deletes what an interrupted save or prune left behind, and nothing else.
void clear_checkpoint_leftovers(const Path& checkpoints);

}  // namespace plait
