#include "train/generate/printer.h"

#include <algorithm>
#include <iostream>

#include "base/strings.h"
#include "io/json.h"

namespace plait {
namespace {

// A character that lacks its last bytes reads as U+FFFD, and trailing spaces may yet be tidied
// away.
std::size_t settled_length(std::string_view words) {
  while (words.ends_with("\uFFFD") || words.ends_with(' '))
    words.remove_suffix(words.ends_with(' ') ? 1 : 3);
  return words.size();
}

// Enough of a prompt to hold its last character, which may take a token for each byte.
TokenIds ending_of(const TokenIds& ids) {
  return {ids.end() - std::min<std::ptrdiff_t>(std::ssize(ids), 4), ids.end()};
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

}  // namespace

void Printer::show(std::span<const Prompt> prompts, std::span<const Answer> answers) {
  for (; next_ < answers.size(); ++next_) {
    const Prompt& prompt = prompts[next_];
    const auto& [tokens, is_done, is_stopped] = answers[next_];
    if (as_json_ && !is_done) return;

    const std::string words =
        scribe_.spell(task_ == Task::causal_lm ? ending_of(prompt.ids) : TokenIds{}, tokens);
    if (as_json_) {
      const nlohmann::ordered_json row = {
          {"prompt", prompt.number}, {"text", words}, {"ids", tokens}, {"stopped", is_stopped}};
      std::cout << row.dump() << '\n' << std::flush;
      continue;
    }

    const std::size_t end = is_done ? words.size() : settled_length(words);
    if (end > written_) {
      // A stray byte can turn those before it, which are written already, into U+FFFD.
      while (written_ < end && continues_character(words[written_])) ++written_;
      if (written_ == 0 && prompt.number > 0) std::cout << "---\n";
      std::cout << words.substr(written_, end - written_) << std::flush;
      written_ = end;
    }
    if (!is_done) return;
    std::cout << (written_ == 0 && prompt.number > 0 ? "---\n\n" : "\n") << std::flush;
    written_ = 0;
  }
  next_ = 0;
}

void Printer::show(const Prompt& prompt, std::span<const TokenOdds> odds) {
  nlohmann::ordered_json row = {{"prompt", prompt.number}};
  std::vector<std::string> phrases;
  for (const auto& [token, probability] : odds) {
    const std::string name = scribe_.spell({}, {token});
    row["predictions"].push_back({{"text", name}, {"id", token}, {"probability", probability}});
    phrases.push_back(text("{} {:.1f}%", name, 100 * probability));
  }
  std::cout << (as_json_ ? row.dump() : join(phrases, ", ")) << '\n' << std::flush;
}

}  // namespace plait
