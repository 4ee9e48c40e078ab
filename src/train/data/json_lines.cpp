#include "train/data/json_lines.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "io/json.h"
#include "train/data/lines.h"

namespace plait {
namespace {

using TokenList = std::vector<Token>;

std::string_view without_lead(std::string_view line, std::string_view skipped) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  return line.substr(std::min(line.find_first_not_of(skipped), line.size()));
}

// The values that a field may have: 0 to size - 1.
struct Domain {
  std::string_view name;
  std::int64_t size = 0;
  bool admits_no_label = false;
};

struct Row {
  const Path& source;
  std::int64_t line = 0;  // 0 in plain text
  Json fields;

  [[noreturn]] void reject(const std::string& cause) const {
    refuse("{}{}: {}", source.string(), line > 0 ? text(", line {}", line) : "", cause);
  }

  [[nodiscard]] bool has(const char* key) const {
    return fields.contains(key) && !fields[key].is_null();
  }

  [[nodiscard]] Token number(const char* key, const Json& value, const Domain& domain) const {
    if (!value.is_number_integer()) {
      reject(text("\"{}\" holds {} where an integer belongs", key,
                  value.is_number() ? value.dump() : text("a JSON {}", value.type_name())));
    }
    const bool valid = value.is_number_unsigned()
                           ? value.get<std::uint64_t>() < domain.size
                           : domain.admits_no_label && value.get<std::int64_t>() == no_label;
    if (!valid) {
      reject(
          text("\"{}\" holds {}, which is outside {} (0 to {}{}); was the data made for this "
               "model?",
               key, value.dump(), domain.name, domain.size - 1,
               domain.admits_no_label ? ", or -100" : ""));
    }
    return value.get<Token>();
  }

  [[nodiscard]] TokenList list(const char* key, const Domain& domain) const {
    if (!has(key) || !fields[key].is_array()) reject(text("the row needs a list \"{}\"", key));
    TokenList values;
    values.reserve(fields[key].size());
    for (const Json& value : fields[key]) values.push_back(number(key, value, domain));
    return values;
  }

  // One value for each of "input_ids", or none if the row lacks the field.
  [[nodiscard]] TokenList aligned_list(const char* key, const Domain& domain) const {
    if (!has(key)) return {};
    TokenList values = list(key, domain);
    if (const std::size_t count = fields["input_ids"].size(); values.size() != count) {
      reject(text(R"("{}" has {} values and "input_ids" has {}; their lengths must be equal)", key,
                  values.size(), count));
    }
    return values;
  }
};

// Skips blank lines.
std::optional<Row> next_row(LineReader& lines, const Path& source) {
  while (const std::optional<std::string_view> line = lines.next()) {
    const std::string_view contents = without_lead(*line, " \t\r");
    if (contents.empty()) continue;

    Row row{.source = source, .line = lines.number()};
    if (!contents.starts_with('{')) {
      row.reject(
          "this is not a JSON object; write the data as JSON Lines, one object on each line");
    }
    try {
      row.fields = Json::parse(contents);
    } catch (const Json::exception& error) {
      const std::string cause = cause_of(error);
      const std::size_t column = cause.find("column");  // its line number is always 1
      row.reject(text("the JSON is invalid or truncated ({:.160}); mend or remove the line",
                      cause.substr(column == std::string::npos ? 0 : column)));
    }
    return row;
  }
  return std::nullopt;
}

// Fields with which transformers or TRL would compute another loss.
void reject_unhonoured_fields(const Row& row) {
  for (const char* key : {"completion_mask", "assistant_masks", "loss_mask", "label_ids"}) {
    if (row.has(key)) {
      row.reject(text(R"(Plait does not read "{}"; give "labels" with -100 in its place)", key));
    }
  }
  if (row.has("decoder_input_ids")) {
    row.reject(R"(Plait makes "decoder_input_ids" from "labels"; remove the field)");
  }
  if (row.has("position_ids")) {
    std::int64_t expected = 0;
    for (const Json& position : row.fields["position_ids"]) {
      if (position != expected++) {
        row.reject(
            "Plait numbers positions itself; give each document a row, without "
            "\"position_ids\"");
      }
    }
  }
}

void drop_padding(TokenList& values, const TokenList& attention_mask) {
  if (attention_mask.empty()) return;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (attention_mask[i] != 0) values[kept++] = values[i];
  }
  values.resize(kept);
}

Domain vocabulary(const ModelFacts& facts) { return {"the model's vocabulary", facts.vocab}; }

Token class_of(const Row& row, const ModelFacts& facts) {
  const char* key = row.has("labels") && !row.has("label") ? "labels" : "label";
  if (!row.has(key)) row.reject(R"(this model classifies, so the row needs a "label")");
  return row.number(key, row.fields[key], {"the model's classes", facts.classes, true});
}

void add_document(TokenFileWriter& writer, const Row& row, const ModelFacts& facts,
                  bool divisible) {
  Domain label_domain = vocabulary(facts);
  label_domain.admits_no_label = true;

  TokenList ids = row.list("input_ids", vocabulary(facts));
  const TokenList mask = row.aligned_list("attention_mask", {"a mask's values", 2});
  TokenList types = row.aligned_list(
      "token_type_ids", {"the model's token types", std::max<std::int64_t>(facts.token_types, 1)});
  drop_padding(ids, mask);
  drop_padding(types, mask);
  if (std::ranges::count(types, 0) == std::ssize(types)) types.clear();

  if (facts.task == Task::masked_lm && row.has("label")) {
    row.reject(
        R"(the row has a "label", but the model is a masked LM; remove the field, or to train a )"
        R"(classifier, set "architectures" and "id2label" in config.json as docs/models.md shows)");
  }
  if (facts.task == Task::causal_lm || facts.task == Task::masked_lm) {
    TokenList labels = row.aligned_list("labels", label_domain);
    drop_padding(labels, mask);
    writer.add({.ids = ids, .labels = labels, .token_types = types, .divisible = divisible});
    return;
  }

  if (ids.empty()) row.reject("the row's input has no tokens; remove it");
  if (facts.task == Task::classification) {
    writer.add({.ids = ids, .token_types = types, .class_label = class_of(row, facts)});
    return;
  }

  TokenList target = row.list("labels", label_domain);
  if (target.empty()) row.reject(R"(the row's target, "labels", is empty; remove it)");
  while (target.size() > 1 && target.back() == no_label) target.pop_back();
  writer.add({.ids = target, .source = ids});
}

}  // namespace

bool starts_like_json_lines(std::string_view start) {
  start = without_lead(start, " \t\r\n[");
  return start.starts_with('{') && without_lead(start.substr(1), " \t\r\n").starts_with('"');
}

bool holds_token_rows(const Path& source) {
  const File file(source, File::Mode::read);
  LineReader lines(file.descriptor(), source.string());
  const std::optional<Row> row = next_row(lines, source);
  if (!row) refuse("the data {} is empty; give text or JSON Lines", source.string());

  if (row->has("input_ids")) return true;
  if (row->has("text") || row->has("prompt")) return false;
  const bool chat = row->has("messages") || row->has("conversations");
  row->reject(text(R"({}a row needs "text", "prompt" and "completion", or "input_ids")",
                   chat ? "Plait does not read chats; " : ""));
}

void add_token_rows(TokenFileWriter& writer, const Path& source, const ModelFacts& facts) {
  const File file(source, File::Mode::read);
  LineReader lines(file.descriptor(), source.string());
  while (const std::optional<Row> row = next_row(lines, source)) {
    reject_unhonoured_fields(*row);
    add_document(writer, *row, facts, /*divisible=*/false);
  }
}

void add_tokenized_text(TokenFileWriter& writer, std::string_view record, const Path& source,
                        const ModelFacts& facts) {
  Row row{.source = source, .fields = Json::parse(record, nullptr, /*allow_exceptions=*/false)};
  if (!row.fields.is_object()) fail("the tokenizer broke off within {}", source.string());
  row.line = row.fields.value("line", std::int64_t{0});

  if (row.has("continues")) {
    writer.extend(row.list("input_ids", vocabulary(facts)));
  } else {
    add_document(writer, row, facts, row.has("divisible"));
  }
}

}  // namespace plait
