// The folder that `plait export` fills, held against another export while that lasts.
#pragma once

#include <optional>

#include "io/file.h"

namespace plait {

class ExportFolder {
 public:
  // Refuses a folder that has files, is in use, or cannot be replaced by a finished one.
  explicit ExportFolder(const Path& given);
  ExportFolder(const ExportFolder&) = delete;
  ExportFolder& operator=(const ExportFolder&) = delete;
  ~ExportFolder();  // deletes a folder that it made, if that is still empty

  [[nodiscard]] const Path& path() const { return path_; }  // absolute, and free of links

 private:
  Path path_;
  bool is_new_;
  std::optional<File> lock_;
};

}  // namespace plait
