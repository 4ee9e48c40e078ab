// A checkpoint's manifest.json: where the run stood, and what its tensors must add up to.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "io/file.h"

namespace plait {

constexpr const char* manifest_name = "manifest.json";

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

  // Where islands train apart, each counts its own `updates`.
  std::vector<std::int64_t> island_updates;

  bool operator==(const Manifest&) const = default;
};

// By slot, and then by parameter.
using Checksums = std::map<std::string, std::map<std::string, std::uint64_t>, std::less<>>;

// A checkpoint is not as it was written. An earlier one may still serve.
class DamagedCheckpoint : public InputError {
 public:
  DamagedCheckpoint(const Path& checkpoint, const std::string& cause)
      : InputError(text("the checkpoint {} is damaged ({})", checkpoint.string(), cause)) {}
};

void write_manifest(const Path& checkpoint, const Manifest& manifest, const Checksums& checksums);

// Both throw DamagedCheckpoint, and refuse a later version. Version 1 has no checksums.
Manifest read_manifest(const Path& checkpoint);
Checksums read_checksums(const Path& checkpoint);

}  // namespace plait
