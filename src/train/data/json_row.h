// A row of JSON Lines with checked fields. Every refusal names the file and the line.
// Include this from source files only, as with io/json.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "io/token_file.h"
#include "train/data/lines.h"

namespace plait {

using TokenList = std::vector<Token>;

// The values that a field may have: 0 to size - 1.
struct FieldDomain {
  std::string_view name;
  std::int64_t size = 0;
  bool admits_no_label = false;
};

struct JsonRow {
  const Path& source;
  std::string place;  // such as "line 3"; empty in plain text
  Json fields;

  [[noreturn]] void reject(const std::string& cause) const;

  [[nodiscard]] bool has(const char* key) const;
  [[nodiscard]] Token number(const char* key, const Json& value, const FieldDomain& domain) const;
  [[nodiscard]] TokenList list(const char* key, const FieldDomain& domain) const;

  // One value for each of "input_ids", or none if the row lacks the field.
  [[nodiscard]] TokenList aligned_list(const char* key, const FieldDomain& domain) const;
};

class JsonRowReader {
 public:
  explicit JsonRowReader(const Path& source);

  std::optional<JsonRow> next();

  // The two halves of `next`. The first skips blank lines.
  std::optional<std::string_view> next_line();
  [[nodiscard]] JsonRow parse(std::string_view line) const;

 private:
  File file_;
  LineReader lines_;
};

}  // namespace plait
