#include "graph/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace plait {
namespace {

bool is_word_character(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-' || c == '+';
}

}  // namespace

void Scanner::advance() {
  while (!rest_.empty()) {
    if (rest_[0] == '#') {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    } else if (std::isspace(static_cast<unsigned char>(rest_[0])) != 0) {
      line_ += rest_[0] == '\n' ? 1 : 0;
      rest_.remove_prefix(1);
    } else {
      break;
    }
  }

  std::size_t length = std::ranges::find_if_not(rest_, is_word_character) - rest_.begin();
  if (rest_.starts_with('"')) length = rest_.find('"', 1) + 1;
  token_ = rest_.substr(0, std::max<std::size_t>(length, 1));
  rest_.remove_prefix(token_.size());
}

bool Scanner::at_number() const {
  return !done() && (std::isdigit(static_cast<unsigned char>(token_[0])) != 0 || token_[0] == '-');
}

bool Scanner::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) reject(text("'{}'", token));
}

std::string_view Scanner::word() {
  const std::string_view token = token_;
  if (done() || !is_word_character(token[0])) reject("a word");
  advance();
  return token;
}

std::string Scanner::quoted() {
  const std::string_view token = token_;
  if (token.size() < 2 || token[0] != '"') reject("a quoted string");
  advance();
  return std::string(token.substr(1, token.size() - 2));
}

template <typename Number>
Number Scanner::parse_number() {
  Number value{};
  const auto [end, error] = std::from_chars(token_.begin(), token_.end(), value);
  if (error != std::errc{} || end != token_.end()) reject("a number");
  advance();
  return value;
}

std::int64_t Scanner::integer() { return parse_number<std::int64_t>(); }

double Scanner::number() { return parse_number<double>(); }

int Scanner::index(std::int64_t limit) {
  const Scanner before = *this;
  const std::int64_t value = integer();
  if (value < 0 || value >= limit) before.reject(text("a number below {}", limit));
  return static_cast<int>(value);
}

void Scanner::reject(std::string_view expected) const {
  refuse("line {}: expected {}, but found {}", line_, expected,
         done() ? "the end" : text("'{}'", token_));
}

}  // namespace plait
