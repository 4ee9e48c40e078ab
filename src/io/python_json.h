// Python writes Infinity and NaN into JSON files, although JSON has no such words. Every config of
// Mamba 2 from before transformers 5 holds one.
#pragma once

#include <string>

#include "io/file.h"

namespace plait {

// The file's text, with each such word spelt as transformers 5 does: {"__float__": "Infinity"}.
std::string read_python_json(const Path& path);

// The way back, for earlier versions of transformers.
std::string with_bare_words(const std::string& json);

}  // namespace plait
