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
#include "io/manifest.h"
#include "io/tensor_set.h"

namespace plait {

// Every rank constructs one, which touches no file. Then:
//
//   rank 0      begin(), and a barrier
//   every rank  write(...) for the elements that it owns, then finish(rank)
//   rank 0      collect(rank) from each of the others, then commit()
//
// After the barrier the ranks meet only in the folder, so each can do its part in the background.
class CheckpointWriter {
 public:
  CheckpointWriter(const Path& checkpoints, Manifest manifest,
                   std::span<const Parameter> parameters, std::span<const std::string> slots);

  // What the tensors take on the disk, for a check of free space.
  [[nodiscard]] Bytes size() const;

  void begin() const;
  void write(std::string_view slot, const Parameter& parameter, std::int64_t begin,
             std::span<const float> values);

  // Flushes. All but rank 0 then leave a receipt, with the checksums of what they wrote.
  void finish(int rank = 0);

  // Takes a rank's receipt, or returns false if it is not there yet.
  [[nodiscard]] bool collect(int rank);

  void commit() const;

 private:
  [[nodiscard]] Path receipt_of(int rank) const;

  Path folder_;
  Path staging_;
  Manifest manifest_;
  std::map<std::string, TensorSetWriter, std::less<>> slots_;
  Checksums checksums_;
};

// Reads every tensor, or those of one slot, and throws DamagedCheckpoint unless all are as they
// were written. In version 1 it finds only files that are cut short.
void verify_checkpoint(const Path& checkpoint, std::string_view only_slot = {});

class CheckpointReader {
 public:
  // Refuses a checkpoint that lacks one of the slots or parameters. It verifies no values.
  CheckpointReader(const Path& checkpoint, std::span<const Parameter> parameters,
                   std::span<const std::string> slots);

  [[nodiscard]] bool has(std::string_view slot, const Parameter& parameter) const;
  void read(std::string_view slot, const Parameter& parameter, std::int64_t begin,
            std::span<float> values) const;

 private:
  std::map<std::string, TensorSetReader, std::less<>> slots_;
};

// Those that are committed, by step. `checkpoints` need not exist.
std::map<std::int64_t, Path> list_checkpoints(const Path& checkpoints);
std::optional<Path> last_checkpoint(const Path& checkpoints);

// Renames a damaged checkpoint so that no run uses or deletes it, and returns its new path.
Path set_aside(const Path& checkpoint);

// A kill leaves it whole, or as a leftover.
void remove_checkpoint(const Path& checkpoint);

// Deletes all but the last `keep`, which is at least 1.
void prune_checkpoints(const Path& checkpoints, std::int64_t keep);

// Deletes what an interrupted save or prune left behind, and nothing else.
void clear_checkpoint_leftovers(const Path& checkpoints);

}  // namespace plait
