// How rows of text are to be read, and what came of reading them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace plait {

// Which prompts and completions go through the model's chat template, if it has one.
enum class ChatUse : std::uint8_t {
  none,
  questions,  // all but those in columns named "prompt" and "completion"
  all,
};

struct RowReading {
  std::map<std::string, std::string> columns;  // by role, such as "prompt"; others are recognized
  ChatUse chats = ChatUse::questions;
  std::int64_t seq = 0;  // to which a classifier's pairs of texts are cut; 0 for no limit

  // For a chat template that writes one. Without it, all files get the day on which the first was
  // tokenized.
  std::optional<std::string> date;

  // For `python -m plait`.
  [[nodiscard]] std::vector<std::string> column_arguments() const;
};

struct ReadingNotes {
  std::vector<std::string> forms;               // such as `"question" and "answer" as a chat`
  std::map<std::string, std::int64_t> skipped;  // rows by their reason, such as "with no text"
  std::int64_t cut_documents = 0;
  std::int64_t cut_tokens = 0;
  std::optional<std::int64_t> stop_token;  // which ends the answers of chats
  std::optional<std::string> date;         // that a template has written into chats
  bool is_date_known = true;  // an earlier Plait's notes do not say whether there is one

  // For a model of images, each document's, as its row spells it, or "". `add` leaves these out.
  std::vector<std::string> images;

  void add(const ReadingNotes& other);

  [[nodiscard]] std::string to_json() const;
  static ReadingNotes from_json(const std::string& json);  // refuses anything else
};

}  // namespace plait
