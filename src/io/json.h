// JSON files. Include this from source files only, because the library is slow to compile.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "io/file.h"
#include "io/python_json.h"

namespace plait {

using Json = nlohmann::json;

// The library's message without its "[json.exception.parse_error.101] ".
inline std::string cause_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(message.find(' ') + 1));
}

// Returns what `read` makes of the file, and refuses a file that lacks what `read` asks for.
template <typename Read>
auto read_json(const Path& path, Read read,
               std::string_view remedy = "mend it, or replace it with a sound copy") {
  try {
    return read(Json::parse(read_python_json(path)));
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}); {}", path.string(), cause_of(error), remedy);
  }
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline std::string json_file_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace plait
