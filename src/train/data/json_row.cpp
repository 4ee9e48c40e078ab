#include "train/data/json_row.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/strings.h"

namespace plait {
namespace {

// As in python/plait/formats/row.py.
constexpr std::size_t row_limit = 1 << 24;
constexpr int nesting_limit = 64;

// Otherwise "Labels" would pass for a field of no importance.
void lower_keys(JsonRow& row) {
  Json lowered = Json::object();
  for (const auto& [key, value] : row.fields.items()) {
    const std::string name = in_lower_case(key);
    if (!lowered.emplace(name, std::move(value)).second) {
      row.reject(text("the row has \"{}\" in two letter cases; remove one of them", name));
    }
  }
  row.fields = std::move(lowered);
}

}  // namespace

void JsonRow::reject(const std::string& cause) const {
  refuse("{}{}{}: {}", source.string(), place.empty() ? "" : ", ", place, cause);
}

bool JsonRow::has(const char* key) const { return fields.contains(key) && !fields[key].is_null(); }

Token JsonRow::number(const char* key, const Json& value, const FieldDomain& domain) const {
  // As a double, a number beyond int64 is out of range and does not wrap around. pandas writes 1.0.
  const double number = value.is_number() ? value.get<double>() : 0;
  if (!value.is_number() || number != std::floor(number)) {
    reject(text("\"{}\" holds {} where an integer belongs; mend or remove the row", key,
                value.is_number() ? value.dump() : text("a JSON {}", value.type_name())));
  }
  const bool valid = (number >= 0 && number < static_cast<double>(domain.size)) ||
                     (domain.admits_no_label && number == no_label);
  if (!valid) {
    reject(text(
        "\"{}\" holds {}, which is outside {} (0 to {}{}); was the data made for this model?", key,
        value.dump(), domain.name, domain.size - 1, domain.admits_no_label ? ", or -100" : ""));
  }
  return static_cast<Token>(number);
}

TokenList JsonRow::list(const char* key, const FieldDomain& domain) const {
  if (!has(key) || !fields[key].is_array()) reject(text("the row needs a list \"{}\"", key));
  TokenList values;
  values.reserve(fields[key].size());
  for (const Json& value : fields[key]) values.push_back(number(key, value, domain));
  return values;
}

TokenList JsonRow::aligned_list(const char* key, const FieldDomain& domain) const {
  if (!has(key)) return {};
  TokenList values = list(key, domain);
  if (const std::size_t count = fields["input_ids"].size(); values.size() != count) {
    reject(text(R"("{}" has {} values and "input_ids" has {}; their lengths must be equal)", key,
                values.size(), count));
  }
  return values;
}

JsonRowReader::JsonRowReader(const Path& source)
    : file_(source, File::Mode::read), lines_(file_.descriptor(), source.string(), row_limit) {}

std::optional<JsonRow> JsonRowReader::next() {
  const std::optional<std::string_view> line = next_line();
  return line ? std::optional(parse(*line)) : std::nullopt;
}

std::optional<std::string_view> JsonRowReader::next_line() {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  while (std::optional<std::string_view> line = lines_.next()) {
    if (line->size() > row_limit) return line;
    if (line->starts_with(byte_order_mark)) line->remove_prefix(byte_order_mark.size());
    const std::size_t begin = line->find_first_not_of(" \t\r");
    if (begin != std::string_view::npos) return line->substr(begin);
  }
  return std::nullopt;
}

JsonRow JsonRowReader::parse(std::string_view line) const {
  JsonRow row{.source = file_.path(), .place = text("line {}", lines_.number())};
  if (line.size() > row_limit) row.reject("the row is longer than the limit of 16 MiB; divide it");
  if (!line.starts_with('{')) {
    row.reject("this is not a JSON object; write the data as JSON Lines, one object on each line");
  }

  const Json::parser_callback_t limit_nesting = [&](int depth, Json::parse_event_t, Json&) {
    if (depth <= nesting_limit) return true;
    row.reject(text("the row nests deeper than the limit of {} levels; flatten or remove it",
                    nesting_limit));
  };
  const auto opens = [](char letter) { return letter == '[' || letter == '{'; };
  const bool may_be_deep = std::ranges::count_if(line, opens) > nesting_limit;

  try {
    row.fields = Json::parse(line, may_be_deep ? limit_nesting : nullptr);  // a callback is slow
  } catch (const Json::exception& error) {
    const std::string cause = cause_of(error);
    const std::size_t column = cause.find("column");  // its line number is always 1
    row.reject(text("the JSON is invalid or truncated ({:.160}); mend or remove the line",
                    cause.substr(column == std::string::npos ? 0 : column)));
  }
  lower_keys(row);
  return row;
}

}  // namespace plait
