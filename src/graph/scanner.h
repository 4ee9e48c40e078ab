// Reads the text forms of graphs, schedules and programs, which share one kind of token.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace plait {

// A token is a word or number, a "quoted string", or one other character. `#` starts a comment.
// Every method refuses, with the line's number, what it does not expect.
class Scanner {
 public:
  explicit Scanner(std::string_view text, int first_line = 1) : rest_(text), line_(first_line) {
    advance();
  }

  [[nodiscard]] std::string_view peek() const { return token_; }
  [[nodiscard]] bool done() const { return token_.empty(); }
  [[nodiscard]] bool at_number() const;

  // Takes the next token if it is this one.
  bool accept(std::string_view token);
  void expect(std::string_view token);

  std::string_view word();
  std::string quoted();
  std::int64_t integer();
  double number();

  // An integer in [0, limit).
  int index(std::int64_t limit);

  [[noreturn]] void reject(std::string_view expected) const;

 private:
  void advance();

  template <typename Number>
  Number parse_number();

  std::string_view rest_;
  std::string_view token_;
  int line_;
};

}  // namespace plait
