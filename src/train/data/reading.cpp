#include "train/data/reading.h"

#include <algorithm>

#include "io/json.h"

namespace plait {
namespace {

template <typename T>
std::optional<T> if_noted(const Json& notes, const char* key) {
  const Json value = notes.value(key, Json());
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

}  // namespace

std::vector<std::string> RowReading::column_arguments() const {
  std::vector<std::string> arguments;
  arguments.reserve(columns.size());
  for (const auto& [role, column] : columns) {
    arguments.push_back(text("--column={}={}", role, column));
  }
  return arguments;
}

void ReadingNotes::add(const ReadingNotes& other) {
  for (const std::string& form : other.forms) {
    if (std::ranges::count(forms, form) == 0) forms.push_back(form);
  }
  for (const auto& [reason, count] : other.skipped) skipped[reason] += count;
  cut_documents += other.cut_documents;
  cut_tokens += other.cut_tokens;
  if (!stop_token) stop_token = other.stop_token;
  if (!date) date = other.date;
  is_date_known &= other.is_date_known;
}

std::string ReadingNotes::to_json() const {
  return json_file_text({{"forms", forms},
                         {"skipped", skipped},
                         {"cut_documents", cut_documents},
                         {"cut_tokens", cut_tokens},
                         {"stop_token", or_null(stop_token)},
                         {"date", or_null(date)},
                         {"images", images}});
}

ReadingNotes ReadingNotes::from_json(const std::string& json) {
  try {
    const Json notes = Json::parse(json);
    return {.forms = notes.at("forms"),
            .skipped = notes.at("skipped"),
            .cut_documents = notes.value("cut_documents", std::int64_t{0}),
            .cut_tokens = notes.value("cut_tokens", std::int64_t{0}),
            .stop_token = if_noted<std::int64_t>(notes, "stop_token"),
            .date = if_noted<std::string>(notes, "date"),
            .is_date_known = notes.contains("date"),
            .images = notes.value("images", std::vector<std::string>())};
  } catch (const Json::exception& error) {
    refuse("the tokenizer's notes are damaged: {}", cause_of(error));
  }
}

}  // namespace plait
