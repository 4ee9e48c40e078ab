// The files that --data names, and which of them Plait reads without Python.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"
#include "train/data/reading.h"

namespace plait {

// A data set on the Hub, written hf:OWNER/NAME[:SUBSET[:SPLIT]].
inline bool is_hub_data(std::string_view path) { return path.starts_with("hf:"); }

// What a folder of data commonly holds beside the data.
bool is_incidental(const Path& path);

// Keeps the order of `paths`, and sorts the files of each folder or glob. A data set on the Hub
// keeps its name.
std::vector<Path> find_sources(std::span<const std::string> paths);

// The source itself, or for a data set on the Hub its copy in the cache, which is fetched once.
Path file_of(const Path& source);

enum class SourceKind : std::uint8_t {
  token_file,
  token_rows,  // JSON Lines of "input_ids", in UTF-8, unless flags name columns
  for_python,  // all else
};

SourceKind kind_of(const Path& file, const RowReading& reading = {});

}  // namespace plait
