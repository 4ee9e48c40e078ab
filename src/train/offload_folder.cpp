#include "train/offload_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "train/disk.h"
#include "train/placement.h"
#include "train/wording.h"

namespace plait {

std::optional<Path> offload_folder(const Job& job) {
  if (job.offload != OffloadTo::nvme) return std::nullopt;
  return job.offload_dir.value_or(job.out);
}

Bytes require_offload_space(const Job& job, const std::vector<Footprint>& footprints) {
  const std::optional<Path> folder = offload_folder(job);
  if (!folder) return 0;
  const Path existing = nearest_existing(*folder);
  if (!std::filesystem::is_directory(existing) || access(existing.c_str(), W_OK | X_OK) != 0) {
    refuse(
        "cannot keep offload files in {}: {} is not a folder that can be written; choose another "
        "--offload-dir",
        folder->string(), existing.string());
  }

  // All hosts share `--out`.
  const std::int64_t ranks = job.offload_dir ? ranks_on_host(job) : std::ssize(footprints);
  Bytes needed = 0;
  for (std::int64_t rank = 0; rank < ranks; ++rank) needed += footprints[rank].offloaded;
  if (const std::optional<Bytes> room = free_space(existing); room && room < needed) {
    refuse(
        "--offload nvme needs {} of disk space in {}, which has {} free; free some, or choose "
        "another --offload-dir",
        readable_size(needed), folder->string(), readable_size(*room));
  }

  const auto disk_of = [](const Path& path) {
    struct stat status{};
    ::stat(path.c_str(), &status);
    return status.st_dev;
  };
  return disk_of(existing) == disk_of(nearest_existing(job.out)) ? needed : 0;
}

}  // namespace plait
