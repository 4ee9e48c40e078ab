#include "train/data/cache.h"

#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <random>

#include "base/error.h"
#include "base/random.h"
#include "io/export.h"

namespace plait {
namespace {

// Raise it whenever the same input would give other tokens.
constexpr int cache_version = 1;

std::optional<Path> path_from(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<Path>(value);
}

Path cache_root() {
  if (const auto chosen = path_from("PLAIT_CACHE")) return *chosen;
  if (const auto caches = path_from("XDG_CACHE_HOME")) return *caches / "plait";
  if (const auto home = path_from("HOME")) return *home / ".cache" / "plait";
  refuse("there is no HOME in which to cache tokens; set PLAIT_CACHE to a folder");
}

std::string contents_key(const Path& path) {
  const File file(path, File::Mode::read);
  return text("{:016x}", checksum_of(file, file.size()));
}

std::string tokenizer_key(const Path& model_folder) {
  // The config takes part in choosing the tokenizer's class and its EOS.
  std::string key = contents_key(model_folder / "config.json");
  for (const Path& name : tokenizer_files(model_folder)) {
    key += text(" {} {}", name.string(), contents_key(model_folder / name));
  }
  return key;
}

// What killed writers left. A younger file may belong to a host that does not see this one's locks.
void clear_abandoned(const Path& folder) {
  const auto day_ago = std::filesystem::file_time_type::clock::now() - std::chrono::hours(24);
  for (const Path& path : list_folder(folder)) {
    std::error_code error;
    if (path.extension() == ".partial" && std::filesystem::last_write_time(path, error) < day_ago) {
      std::filesystem::remove(path, error);
    }
  }
}

}  // namespace

TokenCache::TokenCache(const ModelFacts& facts, const std::optional<Path>& model_folder) {
  const std::string settings =
      text("{} {} {} {} {} {}", cache_version, static_cast<int>(facts.task), facts.vocab,
           facts.classes, facts.token_types, model_folder ? tokenizer_key(*model_folder) : "");
  folder_ = cache_root() / "tokens" / text("{:016x}", hash_text(settings));
}

Path TokenCache::entry_for(const Path& source, SourceKind kind) const {
  return folder_ / text("{}-{}.tokens", kind == SourceKind::plain_text ? "text" : "rows",
                        contents_key(source));
}

File TokenCache::lock() const {
  try {
    make_folder(folder_);
    File file(folder_ / "lock", File::Mode::create);
    while (::flock(file.descriptor(), LOCK_EX) < 0 && errno == EINTR) {
    }
    clear_abandoned(folder_);
    return file;
  } catch (const RunError& error) {
    refuse("{}; set PLAIT_CACHE to a folder in which Plait may cache tokens", error.what());
  }
}

std::optional<TokenFile> open_entry(const Path& entry) {
  try {
    return TokenFile(entry);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void write_entry(const Path& entry, Task task, const std::function<void(TokenFileWriter&)>& fill) {
  const Path staging = hidden_beside(entry, text("{:08x}.partial", std::random_device()()));
  try {
    TokenFileWriter writer(staging, task);
    fill(writer);
    writer.finish();
    move_into_place(staging, entry);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove(staging, ignored);
    throw;
  }
}

}  // namespace plait
