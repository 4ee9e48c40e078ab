#include "io/inherit.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/error.h"

namespace plait {
namespace {

// `to` may have got one from its folder that `from` lacks.
void copy_attribute(const Path& from, const Path& to, const char* name) {
  std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t size = ::getxattr(from.c_str(), name, value.data(), value.size());
  if (size > 0) {
    ::setxattr(to.c_str(), name, value.data(), size, 0);
  } else {
    ::removexattr(to.c_str(), name);
  }
}

}  // namespace

void inherit_access(const Path& older, const Path& fresh) {
  struct stat status{};
  if (::lstat(older.c_str(), &status) != 0 || S_ISLNK(status.st_mode)) return;

  const bool has_group = ::chown(fresh.c_str(), status.st_uid, status.st_gid) == 0 ||
                         ::chown(fresh.c_str(), ::geteuid(), status.st_gid) == 0;
  copy_attribute(older, fresh, "system.posix_acl_access");
  copy_attribute(older, fresh, "system.posix_acl_default");

  mode_t mode = status.st_mode;
  if (!has_group) mode = (mode & ~S_IRWXG) | ((mode & S_IRWXO) << 3);  // as for anybody else
  if (S_ISDIR(mode)) mode |= S_IRWXU;                                  // it has yet to be filled
  ::chmod(fresh.c_str(), mode);
}

void inherit_files(const Path& older, const Path& fresh,
                   const std::function<bool(const Path&)>& is_outdated) {
  using enum std::filesystem::copy_options;
  for (const Path& from : list_folder(older)) {
    const Path to = fresh / from.filename();
    if (std::filesystem::exists(to)) {
      inherit_access(from, to);
    } else if (!is_outdated(from)) {
      std::error_code error;
      std::filesystem::copy(from, to, recursive | copy_symlinks | create_hard_links, error);
      if (error) std::filesystem::copy(from, to, recursive | copy_symlinks | skip_existing, error);
      if (error) fail("cannot keep {}: {}; move it away", from.string(), error.message());
    }
  }
}

}  // namespace plait
