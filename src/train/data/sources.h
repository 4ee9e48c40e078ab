// The files that --data names, and what each of them holds.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/file.h"

namespace plait {

// Keeps the order of `paths`, and sorts the files of each folder or glob.
std::vector<Path> find_sources(std::span<const std::string> paths);

enum class SourceKind : std::uint8_t { token_file, token_rows, text_rows, plain_text };

// Goes by contents first and by name second. Refuses the formats that Plait does not read, so that
// none of them is mistaken for plain text.
SourceKind kind_of(const Path& source);

}  // namespace plait
