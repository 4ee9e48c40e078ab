#include "io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "io/inherit.h"

namespace plait {
namespace {

static_assert(std::endian::native == std::endian::little, "the stored formats are little-endian");

template <typename Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

int flags_of(File::Mode mode) {
  switch (mode) {
    case File::Mode::read: return O_RDONLY | O_NONBLOCK;  // a pipe must not block the open
    case File::Mode::create: return O_RDWR | O_CREAT | O_TRUNC;
    default: return O_WRONLY;
  }
}

File open_folder(const Path& folder) { return {folder.empty() ? "." : folder, File::Mode::read}; }

// Makes the folder's list of names durable. Some file systems cannot, and say EINVAL.
void sync_folder(const File& folder) {
  if (uninterrupted([&] { return ::fsync(folder.descriptor()); }) < 0 && errno != EINVAL) {
    fail("cannot flush {} to the disk: {}", folder.path().string(), last_error());
  }
}

void sync_folder(const Path& folder) { sync_folder(open_folder(folder)); }

bool exchange_names(const Path& a, const Path& b) {
  constexpr unsigned rename_exchange = 2;  // older C libraries lack renameat2 and its flags
  return ::syscall(SYS_renameat2, AT_FDCWD, a.c_str(), AT_FDCWD, b.c_str(), rename_exchange) == 0;
}

}  // namespace

std::string last_error() { return std::generic_category().message(errno); }

File::File(Path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(
          uninterrupted([&] { return ::open(path_.c_str(), flags_of(mode) | O_CLOEXEC, 0666); })) {
  if (descriptor_ >= 0) return;
  const std::string cause = last_error();
  if (mode == Mode::read) refuse("cannot read {}: {}", path_.string(), cause);
  fail("cannot write {}: {}", path_.string(), cause);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Bytes File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) < 0) refuse("cannot read {}: {}", path_.string(), last_error());
  if (!S_ISREG(status.st_mode)) refuse("cannot read {}: it is not a regular file", path_.string());
  return status.st_size;
}

void File::read(Bytes offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        uninterrupted([&] { return ::pread(descriptor_, bytes.data(), bytes.size(), offset); });
    if (count < 0) refuse("cannot read {}: {}", path_.string(), last_error());
    if (count == 0) refuse("{} is truncated: it has no byte {}", path_.string(), offset);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

std::string File::read_text(Bytes offset, Bytes count) const {
  std::string contents(count, '\0');
  read(offset, std::as_writable_bytes(std::span(contents)));
  return contents;
}

void File::write(Bytes offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        uninterrupted([&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
    if (count < 0) fail("cannot write {}: {}", path_.string(), last_error());
    if (count == 0) fail("cannot write {}: the disk accepts no more bytes", path_.string());
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void File::resize(Bytes size) {
  if (uninterrupted([&] { return ::ftruncate(descriptor_, size); }) < 0) {
    fail("cannot grow {} to {} bytes: {}", path_.string(), size, last_error());
  }
}

bool File::try_lock() const {
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void File::finish() {
  if (uninterrupted([&] { return ::fsync(descriptor_); }) < 0) {
    fail("cannot flush {} to the disk: {}", path_.string(), last_error());
  }
  // Linux frees the descriptor even if it is interrupted, so closing is never retried.
  if (::close(std::exchange(descriptor_, -1)) < 0 && errno != EINTR) {
    fail("cannot close {}: {}", path_.string(), last_error());
  }
}

Mapping::Mapping(const File& file) {
  const auto size = static_cast<std::size_t>(file.size());
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail("cannot map {}: {}", file.path().string(), last_error());
  bytes_ = {static_cast<std::byte*>(address), size};
}

Mapping::Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

void Mapping::release_pages() const { ::madvise(bytes_.data(), bytes_.size(), MADV_DONTNEED); }

std::string read_text(const Path& path) {
  const File file(path, File::Mode::read);
  return file.read_text(0, file.size());
}

void write_text(const Path& path, std::string_view contents) {
  File file(path, File::Mode::create);
  file.write(0, std::as_bytes(std::span(contents)));
  file.finish();
}

Path hidden_beside(const Path& path, std::string_view suffix) {
  return path.parent_path() / text(".{}.{}", path.filename().string(), suffix);
}

void replace_text(const Path& path, std::string_view contents) {
  const Path staging = hidden_beside(path, "partial");
  write_text(staging, contents);
  inherit_access(path, staging);
  move_into_place(staging, path);
}

void move_into_place(const Path& from, const Path& to) {
  // Another rank may rename the folder as soon as it sees the file.
  const File folder = open_folder(to.parent_path());
  if (::rename(from.c_str(), to.c_str()) < 0) {
    fail("cannot rename {} to {}: {}", from.string(), to.string(), last_error());
  }
  sync_folder(folder);
}

void replace_folder(const Path& from, const Path& to) {
  sync_folder(from);
  const Path older = hidden_beside(to, "deleted");

  if (!std::filesystem::exists(to)) {
    move_into_place(from, to);
  } else if (exchange_names(from, to)) {
    sync_folder(to.parent_path());
    remove_tree(from);
  } else {
    // NFS cannot exchange names. There `to` is missing for a moment, but never half written.
    remove_tree(older);
    move_into_place(to, older);
    move_into_place(from, to);
  }
  remove_tree(older);
}

void make_folder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder {}: {}", folder.string(), error.message());
}

void remove_tree(const Path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  if (error) fail("cannot delete {}: {}", path.string(), error.message());
}

std::vector<Path> list_folder(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    paths.push_back(entry.path());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    refuse("cannot list the folder {}: {}", folder.string(), error.message());
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace plait
