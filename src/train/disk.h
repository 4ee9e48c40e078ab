// Questions about places on a disk that may not exist yet.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "io/file.h"

namespace plait {

// Also true for a link that leads nowhere.
inline bool is_there(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

// Without links, dots or a final slash. The path need not exist.
inline Path absolute_path(const Path& path) {
  std::error_code error;
  const Path resolved = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  if (error) refuse("cannot use the path {}: {}", path.string(), error.message());
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

// Or is the folder itself. Both are absolute, and free of links.
inline bool lies_in(const Path& path, const Path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

inline Path nearest_existing(Path path) {
  path = std::filesystem::absolute(path);
  while (!is_there(path)) path = path.parent_path();
  return path;
}

// Some network file systems report no capacity at all.
inline std::optional<Bytes> free_space(const Path& path) {
  std::error_code error;
  const auto space = std::filesystem::space(nearest_existing(path), error);
  if (error || space.capacity == 0) return std::nullopt;
  return static_cast<Bytes>(space.available);
}

}  // namespace plait
