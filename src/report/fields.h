// Reads records that may be damaged. Include this from source files only, as with io/json.h.
#pragma once

#include <cmath>
#include <fstream>
#include <optional>
#include <string>

#include "io/json.h"

namespace plait::report {

// Holds nothing if the path is not a file.
inline std::ifstream open_records(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) ? std::ifstream(path) : std::ifstream();
}

// Numbers beyond any real run's count as damage, so that arithmetic on the others stays finite.
inline std::optional<double> number_of(const Json& value) {
  if (!value.is_number() || std::abs(value.get<double>()) > 1e15) return std::nullopt;
  return value.get<double>();
}

inline std::optional<double> number_in(const Json& record, const char* key) {
  const auto field = record.find(key);
  return field == record.end() ? std::nullopt : number_of(*field);
}

inline std::string string_in(const Json& record, const char* key) {
  const auto field = record.find(key);
  return field != record.end() && field->is_string() ? field->get<std::string>() : "";
}

}  // namespace plait::report
