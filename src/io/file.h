// Files whose every error names the file and the cause, and replacement that a crash cannot split.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace plait {

using Path = std::filesystem::path;

// Reads and writes go on until all bytes are moved. A file that cannot be read is bad input, and
// one that cannot be written is a failure.
class File {
 public:
  enum class Mode : std::uint8_t {
    read,
    create,  // empties a file that exists
    update,  // writes into a file that another rank created
  };

  File(Path path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] Bytes size() const;

  void read(Bytes offset, std::span<std::byte> bytes) const;
  [[nodiscard]] std::string read_text(Bytes offset, Bytes count) const;
  void write(Bytes offset, std::span<const std::byte> bytes);
  void resize(Bytes size);

  // False if another holds the lock, which ends with its `File`. Some cluster file systems have no
  // locks, and must do without.
  [[nodiscard]] bool try_lock() const;

  // Flushes to the disk and closes. A full disk may show only here, so writers must call it.
  void finish();

 private:
  Path path_;
  int descriptor_ = -1;
};

// A whole file, read-only in memory.
class Mapping {
 public:
  explicit Mapping(const File& file);
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping&&) = delete;
  ~Mapping();

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  // Stops the pages read so far from counting as resident. They stay readable.
  void release_pages() const;

 private:
  std::span<std::byte> bytes_;
};

// What errno says, in words.
std::string last_error();

std::string read_text(const Path& path);

// Returns once the contents are on the disk.
void write_text(const Path& path, std::string_view contents);

// FOLDER/.NAME.SUFFIX for FOLDER/NAME: a place for work in progress, on the same file system.
Path hidden_beside(const Path& path, std::string_view suffix);

// Whenever the process dies, `path` has either its old contents or the new ones.
void replace_text(const Path& path, std::string_view contents);

// Renames a file or folder, over a file if there is one, and flushes the change to the disk.
void move_into_place(const Path& from, const Path& to);

// The same for a folder whose files are finished. A folder that was at `to` is deleted.
void replace_folder(const Path& from, const Path& to);

void make_folder(const Path& folder);  // and its parents
void remove_tree(const Path& path);    // which need not exist

// Sorted, and empty if the folder does not exist.
std::vector<Path> list_folder(const Path& folder);

}  // namespace plait
