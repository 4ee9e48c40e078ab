#include "train/data/sources.h"

#include <glob.h>

#include <algorithm>
#include <cctype>
#include <iostream>
#include <memory>
#include <set>

#include "base/error.h"
#include "io/token_file.h"
#include "train/data/cache.h"
#include "train/data/json_lines.h"
#include "train/data/model_source.h"
#include "train/data/python.h"

namespace plait {
namespace {

// What the `datasets` library keeps beside the rows that it has saved, with its results of `map`.
bool is_note_of_datasets(const Path& path) {
  const std::string name = path.filename().string();
  if (name == "dataset_info.json" || name == "state.json") return true;
  return name.starts_with("cache-") && name.ends_with(".arrow") &&
         std::filesystem::exists(path.parent_path() / "state.json");
}

// Links may lead to one folder twice, or in a circle.
void add_files(const Path& path, std::set<Path>& visited, std::vector<Path>& files) {
  if (std::filesystem::is_directory(path)) {
    if (!visited.insert(std::filesystem::canonical(path)).second) return;
    if (std::filesystem::exists(path / "dataset_dict.json")) {
      refuse("{} holds the splits of a data set; name one of them, such as {}", path.string(),
             (path / "train").string());
    }
    for (const Path& entry : list_folder(path)) {
      if (!is_incidental(entry)) add_files(entry, visited, files);
    }
  } else if (File(path, File::Mode::read).size() > 0) {
    files.push_back(path);
  }
}

std::string escaped(const Path& path) {
  std::string pattern;
  for (const char letter : path.string()) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

// Those of its first folders that exist under these very names.
std::string with_folders_escaped(const std::string& pattern) {
  Path folder = pattern;
  std::error_code ignored;
  while (folder.has_relative_path() && !std::filesystem::is_directory(folder, ignored))
    folder = folder.parent_path();
  return escaped(folder) + pattern.substr(folder.string().size());
}

// ** stands for any number of folders.
void add_matches(const std::string& pattern, std::vector<Path>& matches) {
  if (const std::size_t stars = pattern.find("**/"); stars != std::string::npos) {
    const std::string above = pattern.substr(0, stars);
    add_matches(above + pattern.substr(stars + 3), matches);

    std::vector<Path> entries;
    add_matches(above + "*", entries);
    for (const Path& entry : entries) {
      if (!std::filesystem::is_directory(std::filesystem::symlink_status(entry))) continue;
      add_matches(escaped(entry) + "/" + pattern.substr(stars), matches);
    }
    return;
  }

  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, ::globfree);
  if (::glob(pattern.c_str(), GLOB_NOSORT | GLOB_TILDE, nullptr, &found) == 0) {
    matches.insert(matches.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
}

std::vector<Path> matches_of(const std::string& pattern) {
  std::error_code ignored;
  if (std::filesystem::exists(pattern, ignored)) return {pattern};

  // A job file's folder is joined to its globs, and may have a name such as exp[1].
  std::vector<Path> matches;
  add_matches(with_folders_escaped(pattern), matches);
  if (matches.empty()) {
    const bool may_be_on_hub = could_be_hub_name(pattern) && !Path(pattern).has_extension();
    refuse("the data {} does not exist; give a file, a folder or a glob that matches some{}",
           pattern, may_be_on_hub ? text(", or hf:{} for a data set on the Hub", pattern) : "");
  }
  std::ranges::sort(matches);  // by bytes, where glob would go by the locale
  return matches;
}

}  // namespace

bool is_incidental(const Path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("README") || name.starts_with("LICENSE") ||
         is_note_of_datasets(path);
}

std::vector<Path> find_sources(std::span<const std::string> paths) {
  if (paths.empty()) refuse("there is no data; give --data a file, a folder or a glob");

  std::vector<Path> sources;
  for (const std::string& path : paths) {
    if (is_hub_data(path)) {
      sources.emplace_back(path);
      continue;
    }

    // A glob may match both a folder and what is in it.
    std::vector<Path> files;
    std::set<Path> visited;
    for (const Path& match : matches_of(path)) add_files(match, visited, files);
    if (files.empty()) refuse("the data {} is empty; give a file with text or rows", path);
    std::set<Path> seen;
    std::ranges::copy_if(files, std::back_inserter(sources),
                         [&](const Path& file) { return seen.insert(file).second; });
  }
  return sources;
}

Path file_of(const Path& source) {
  if (!is_hub_data(source.string())) return source;

  std::string name = source.string();
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  return CacheShelf("datasets", source.string())
      .find_or_make(text("{:.100}.parquet", name), [&](const Path& file) {
        std::cerr << text("fetching {}\n", source.string());
        PythonCall({"fetch-data", source.string(), "--out=" + file.string()}).next_line();
      });
}

SourceKind kind_of(const Path& file, const RowReading& reading) {
  if (is_token_file(File(file, File::Mode::read))) return SourceKind::token_file;
  const bool is_plain = reading.columns.empty() && holds_token_rows(file);
  return is_plain ? SourceKind::token_rows : SourceKind::for_python;
}

}  // namespace plait
