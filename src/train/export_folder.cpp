#include "train/export_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "train/disk.h"

namespace plait {
namespace {

dev_t disk_of(const Path& folder) {
  struct stat status{};
  return ::stat(folder.c_str(), &status) == 0 ? status.st_dev : 0;
}

}  // namespace

ExportFolder::ExportFolder(const Path& given)
    : path_(absolute_path(given)), is_new_(!is_there(path_)) {
  if (is_new_) make_folder(path_);
  lock_.emplace(path_, File::Mode::read);
  if (!lock_->try_lock())
    refuse("another export is writing {}; choose another --out", given.string());

  if (!std::filesystem::is_directory(path_) || !std::filesystem::is_empty(path_)) {
    refuse("{} exists and would be overwritten; choose another --out, or delete it",
           given.string());
  }
  const Path above = path_.parent_path();
  if (::access(above.c_str(), W_OK) != 0 || disk_of(above) != disk_of(path_)) {
    refuse(
        "an export takes the place of its folder, and {} is mounted or lies in a read-only one; "
        "give --out {}",
        given.string(), (given / "model").string());
  }
}

ExportFolder::~ExportFolder() {
  if (is_new_) ::rmdir(path_.c_str());
}

}  // namespace plait
