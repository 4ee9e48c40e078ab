#include "train/data/cache.h"

#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <random>

#include "base/error.h"
#include "base/process.h"
#include "base/random.h"
#include "base/strings.h"
#include "io/checksum.h"
#include "io/export.h"

namespace plait {
namespace {

// Raise it whenever the same input would give another result.
constexpr int cache_version = 9;

std::string contents_key(const Path& path) {
  const File file(path, File::Mode::read);
  return text("{:016x}", checksum_of(file, file.size()));
}

std::string named_keys(const Path& folder, const std::vector<Path>& names) {
  std::string keys;
  for (const Path& name : names) keys += text(" {} {}", name.string(), contents_key(folder / name));
  return keys;
}

// What killed writers left. A younger file may belong to a host that does not see this one's locks.
void clear_abandoned(const Path& folder) {
  const auto day_ago = std::filesystem::file_time_type::clock::now() - std::chrono::hours(24);
  for (const Path& path : list_folder(folder)) {
    std::error_code error;
    if (path.extension() == ".partial" && std::filesystem::last_write_time(path, error) < day_ago) {
      std::filesystem::remove_all(path, error);
    }
  }
}

}  // namespace

Path cache_root() {
  if (const auto chosen = environment_variable("PLAIT_CACHE")) return *chosen;
  if (const auto caches = environment_variable("XDG_CACHE_HOME")) return Path(*caches) / "plait";
  if (const auto home = environment_variable("HOME")) return Path(*home) / ".cache" / "plait";
  refuse("there is no HOME in which to keep a cache; set PLAIT_CACHE to a folder");
}

CacheShelf::CacheShelf(std::string_view kind, std::string_view settings)
    : folder_(std::filesystem::absolute(cache_root()) / kind /
              text("{:016x}", hash_text(text("{} {}", cache_version, settings)))) {}

Path CacheShelf::entry_for(const Path& source, std::string_view extension) const {
  // The source's extension takes part in telling its format.
  const Path name = in_lower_case(source.filename().string());
  const bool is_packed =
      name.extension() == ".gz" || name.extension() == ".xz" || name.extension() == ".bz2";
  return folder_ / text("{}{:.9}.{}", contents_key(source),
                        (is_packed ? name.stem() : name).extension().string(), extension);
}

File CacheShelf::lock() const {
  try {
    make_folder(folder_);
    File file(folder_ / "lock", File::Mode::create);
    while (::flock(file.descriptor(), LOCK_EX) < 0 && errno == EINTR) {
    }
    clear_abandoned(folder_);
    return file;
  } catch (const RunError& error) {
    refuse("{}; set PLAIT_CACHE to a folder in which Plait may keep its cache", error.what());
  }
}

Path CacheShelf::find_or_make(const Path& name,
                              const std::function<void(const Path&)>& make) const {
  Path entry = folder_ / name;
  if (std::filesystem::exists(entry)) return entry;

  const File held = lock();
  if (!std::filesystem::exists(entry)) write_entry(entry, make);
  return entry;
}

std::string tokenizer_key(const Path& model_folder) {
  // The config takes part in choosing the tokenizer's class and its EOS.
  return contents_key(model_folder / "config.json") +
         named_keys(model_folder, tokenizer_files(model_folder));
}

std::string preprocessing_key(const Path& model_folder) {
  std::vector<Path> names = tokenizer_files(model_folder);
  for (const Path name : image_processor_files) {
    if (std::filesystem::exists(model_folder / name)) names.push_back(name);
  }
  return text("{:016x}", hash_text(named_keys(model_folder, names)));
}

void write_entry(const Path& entry, const std::function<void(const Path&)>& make) {
  const Path staging = hidden_beside(entry, text("{:08x}.partial", std::random_device()()));
  try {
    make(staging);
    move_into_place(staging, entry);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(staging, ignored);
    throw;
  }
}

}  // namespace plait
