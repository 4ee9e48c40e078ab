#include "train/data/sources.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>

#include "base/error.h"
#include "io/token_file.h"
#include "train/data/json_lines.h"

namespace plait {
namespace {

using namespace std::string_view_literals;

// What a folder of data commonly holds beside the data.
bool is_incidental(const Path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("README") || name.starts_with("LICENSE");
}

void add_files(const Path& path, std::vector<Path>& files) {
  if (std::filesystem::is_directory(path)) {
    for (const Path& entry : list_folder(path)) {
      // A link to a folder could lead in a circle.
      const bool linked_folder =
          std::filesystem::is_symlink(entry) && std::filesystem::is_directory(entry);
      if (!is_incidental(entry) && !linked_folder) add_files(entry, files);
    }
  } else if (File(path, File::Mode::read).size() > 0) {
    files.push_back(path);
  }
}

std::vector<Path> matches_of(const std::string& pattern) {
  std::error_code ignored;
  if (std::filesystem::exists(pattern, ignored)) return {pattern};

  if (pattern.find("**") != std::string::npos) {
    refuse("the data {} has **, which would match one level only; name the folder instead",
           pattern);
  }

  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, ::globfree);
  if (::glob(pattern.c_str(), GLOB_NOSORT | GLOB_TILDE, nullptr, &found) != 0) {
    refuse("the data {} does not exist; give a file, a folder or a glob that matches some",
           pattern);
  }
  std::vector<Path> matches(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(matches);  // by bytes, where glob would go by the locale
  return matches;
}

struct ForeignFormat {
  std::string_view extension;
  std::string_view signature;  // its first bytes, if they tell
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view convert = "convert it to JSON Lines";
constexpr std::string_view unpack = "unpack it first";
constexpr std::string_view recode = "convert it to UTF-8, as with `iconv -f UTF-16 -t UTF-8`";

constexpr auto foreign_formats = std::to_array<ForeignFormat>({
    {".gz", "\x1F\x8B", "gzip", unpack},
    {".zst", "\x28\xB5\x2F\xFD", "Zstandard", unpack},
    {".xz", "\xFD\x37\x7A\x58\x5A", "xz", unpack},
    {".bz2", "", "bzip2", unpack},
    {".zip", "PK\x03\x04", "zip", unpack},
    {".parquet", "PAR1\x15", "Parquet", convert},
    {".arrow", "ARROW1\0"sv, "Arrow", convert},
    {".csv", "", "CSV", convert},
    {".tsv", "", "TSV", convert},
    {".pdf", "%PDF-", "PDF", "extract its text first"},
    {"", "\xFF\xFE", "UTF-16", recode},
    {"", "\xFE\xFF", "UTF-16", recode},
    {"", "version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` in its folder"},
});

void refuse_foreign_formats(const Path& source, std::string_view extension,
                            std::string_view start) {
  for (const ForeignFormat& format : foreign_formats) {
    if ((!format.signature.empty() && start.starts_with(format.signature)) ||
        (!format.extension.empty() && extension == format.extension)) {
      refuse("{} is {}, which Plait does not read; {}", source.string(), format.name,
             format.remedy);
    }
  }
  if (start.find('\0') != std::string_view::npos) {
    refuse("{} is binary or UTF-16; give plain text or JSON Lines in UTF-8, or a token file",
           source.string());
  }
}

}  // namespace

std::vector<Path> find_sources(std::span<const std::string> paths) {
  if (paths.empty()) refuse("there is no data; give --data a file, a folder or a glob");

  std::vector<Path> files;
  for (const std::string& path : paths) {
    const std::size_t before = files.size();
    for (const Path& match : matches_of(path)) add_files(match, files);
    if (files.size() == before) refuse("the data {} is empty; give text or JSON Lines", path);
  }
  return files;
}

SourceKind kind_of(const Path& source) {
  const File file(source, File::Mode::read);
  if (is_token_file(file)) return SourceKind::token_file;

  std::string extension = source.extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const std::string start = file.read_text(0, std::min<Bytes>(file.size(), 4096));
  refuse_foreign_formats(source, extension, start);

  const bool named_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  if (!named_json && !starts_like_json_lines(start)) return SourceKind::plain_text;
  return holds_token_rows(source) ? SourceKind::token_rows : SourceKind::text_rows;
}

}  // namespace plait
