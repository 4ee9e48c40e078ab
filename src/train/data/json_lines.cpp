#include "train/data/json_lines.h"

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "base/strings.h"
#include "train/data/image_rows.h"
#include "train/data/json_row.h"
#include "train/data/labels.h"

namespace plait {
namespace {

// Fields with which transformers or TRL would compute another loss.
void reject_unhonoured_fields(const JsonRow& row) {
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

FieldDomain vocabulary(const ModelFacts& facts) { return {"the model's vocabulary", facts.vocab}; }

Token class_of(const JsonRow& row, const ModelFacts& facts) {
  const char* key = row.has("labels") && !row.has("label") ? "labels" : "label";
  if (!row.has(key)) row.reject(R"(this model classifies, so the row needs a "label")");
  const Json& label = row.fields[key];
  if (!label.is_string()) {
    return row.number(key, label, {"the model's classes", facts.classes, true});
  }

  const std::optional<std::int64_t> found =
      class_named(label.get<std::string>(), facts.class_names);
  if (!found) {
    row.reject(
        text("the label {:.60} is not one of the model's classes ({:.200}); mend it, or "
             "list the classes with --labels",
             label.dump(), join(facts.class_names, ", ")));
  }
  return static_cast<Token>(*found);
}

void add_document(TokenFileWriter& writer, const JsonRow& row, const ModelFacts& facts,
                  bool divisible, ReadingNotes& notes) {
  reject_unhonoured_fields(row);
  FieldDomain label_domain = vocabulary(facts);
  label_domain.admits_no_label = true;

  TokenList ids = row.list("input_ids", vocabulary(facts));
  const TokenList mask = row.aligned_list("attention_mask", {"a mask's values", 2});
  TokenList types = row.aligned_list(
      "token_type_ids", {"the model's token types", std::max<std::int64_t>(facts.token_types, 1)});
  drop_padding(ids, mask);
  drop_padding(types, mask);
  if (std::ranges::count(types, 0) == std::ssize(types)) types.clear();

  if (facts.task == Task::masked_lm && row.has("label")) {
    row.reject(R"(the row has a "label", but the model is trained as a masked LM; remove the )"
               R"(field, or to train a classifier, list the classes with --labels)");
  }
  if (facts.task == Task::causal_lm || facts.task == Task::masked_lm) {
    TokenList labels = row.aligned_list("labels", label_domain);
    drop_padding(labels, mask);
    if (facts.image) {
      notes.images.push_back(place_image(row, *facts.image, ids, labels));
      divisible = divisible && notes.images.back().empty();
    }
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

bool holds_token_rows(const Path& source) {
  JsonRowReader reader(source);
  const std::optional<std::string_view> line = reader.next_line();
  if (!line || !line->starts_with('{') || line->find(R"("input_ids")") == std::string_view::npos) {
    return false;
  }
  if (line->find("\r{") != std::string_view::npos) return false;  // its lines end in CR alone
  return reader.parse(*line).has("input_ids");
}

std::vector<std::string> labels_of_token_rows(const Path& source) {
  std::int64_t largest = -1;
  std::set<std::string> names;
  JsonRowReader reader(source);
  for (std::int64_t count = 1; const std::optional<JsonRow> row = reader.next(); ++count) {
    const Json label = row->fields.value(row->has("label") ? "label" : "labels", Json());
    if (label.is_string()) {
      names.insert(label.get<std::string>());
    } else if (label.is_number()) {
      largest = std::max<std::int64_t>(
          largest, row->number("label", label, {"the limit on classes", class_limit, true}));
    } else if (count == labelled_within && largest < 0 && names.empty()) {
      return {};
    }
  }

  std::vector<std::string> labels;
  for (std::int64_t number = 0; number <= largest; ++number) labels.push_back(text("{}", number));
  labels.insert(labels.end(), names.begin(), names.end());
  return labels;
}

ReadingNotes add_token_rows(TokenFileWriter& writer, const Path& source, const ModelFacts& facts) {
  ReadingNotes notes;
  JsonRowReader reader(source);
  while (const std::optional<JsonRow> row = reader.next()) {
    add_document(writer, *row, facts, /*divisible=*/false, notes);
  }
  return notes;
}

void add_tokenized_text(TokenFileWriter& writer, std::string_view record, const Path& source,
                        const ModelFacts& facts, ReadingNotes& notes) {
  JsonRow row{.source = source, .fields = Json::parse(record, nullptr, /*allow_exceptions=*/false)};
  if (!row.fields.is_object()) fail("the tokenizer broke off within {}", source.string());
  row.place = row.fields.value("place", "");

  // A tokenizer marks the second text of a pair even for a model that, like DistilBERT, cannot
  // tell.
  if (row.has("paired") && facts.token_types < 2) row.fields.erase("token_type_ids");

  if (row.has("continues")) {
    writer.extend(row.list("input_ids", vocabulary(facts)));
  } else {
    add_document(writer, row, facts, row.has("divisible"), notes);
  }
  const std::int64_t cut = row.fields.value("cut", std::int64_t{0});
  notes.cut_documents += cut > 0 ? 1 : 0;
  notes.cut_tokens += cut;
}

}  // namespace plait
