// The run's folder: what is where, whose it is, and who may write to it.
#pragma once

#include <optional>
#include <string>

#include "io/file.h"
#include "train/identity.h"

namespace plait {

struct RunPaths {
  Path root;

  [[nodiscard]] Path job() const { return root / "job.toml"; }
  [[nodiscard]] Path metrics() const { return root / "metrics.jsonl"; }
  [[nodiscard]] Path trace() const { return root / "trace.json"; }
  [[nodiscard]] Path report() const { return root / "report.html"; }
  [[nodiscard]] Path best() const { return root / "best"; }
  [[nodiscard]] Path curves() const { return root / "tensorboard"; }
  [[nodiscard]] Path checkpoints() const { return root / "checkpoints"; }
  [[nodiscard]] Path model() const { return root / "model"; }

  // The job's identity, and what model/ was made from.
  [[nodiscard]] Path record() const { return root / "run.json"; }
  [[nodiscard]] Path lock() const { return root / ".lock"; }

  // Whether it is one of these, or lies in one. Both it and the root are absolute.
  [[nodiscard]] bool owns(const Path& path) const;

  // Whether training has gone on since model/ was written.
  [[nodiscard]] bool has_outdated_model() const;

  [[nodiscard]] std::optional<Identity> recorded_job() const;
};

// Whether this is the job file that a run keeps in its folder.
bool is_job_of_run(const Path& file);

// Refuses a run's job file whose `out` is elsewhere, as after the folder was copied or moved.
void require_own_folder(const Path& job_file, const Path& out);

// One process of a job holds this from before the ranks start until the model is exported. Nothing
// is written until `claim`.
class RunFolder {
 public:
  // Refuses a folder that a live run holds, or that is not a run's and has files in the way.
  explicit RunFolder(Path root);

  [[nodiscard]] const RunPaths& paths() const { return paths_; }

  // Refuses if the folder holds any result of another job.
  void require_same_job(const Identity& identity) const;

  void require_space(Bytes needed) const;

  // Creates the folder, locks it, and marks it as this job's.
  void claim(const Identity& identity);

  // `source` tells exports apart, such as "step 10 in bf16".
  [[nodiscard]] bool has_export(const std::string& source) const;
  [[nodiscard]] bool has_any_export() const;
  void record_export(const std::string& source);

 private:
  void require_still_free() const;
  void lock();
  void read_record();
  void write_record() const;

  RunPaths paths_;
  std::optional<File> lock_;
  std::optional<Identity> identity_;
  std::string exported_;
};

}  // namespace plait
