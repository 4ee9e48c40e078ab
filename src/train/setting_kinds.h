// The kinds of value that a setting may take. Each parses a word, and prints a value so that it
// parses again. A refusal is the end of a sentence that begins with the setting's name.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace plait {

struct Switch {
  static constexpr bool quoted = false;

  [[nodiscard]] static std::string placeholder() { return {}; }
  [[nodiscard]] static bool parse(const std::string& word);
  [[nodiscard]] static std::string print(bool on) { return on ? "true" : "false"; }
};

struct Text {
  static constexpr bool quoted = true;

  std::string what;

  [[nodiscard]] std::string placeholder() const { return what; }
  [[nodiscard]] static std::string parse(const std::string& word);
  [[nodiscard]] static std::string print(std::string word) { return word; }
};

// Such as 2026-07-04.
struct Date {
  static constexpr bool quoted = true;

  [[nodiscard]] static std::string placeholder() { return "YYYY-MM-DD"; }
  [[nodiscard]] static std::string parse(const std::string& word);
  [[nodiscard]] static std::string print(std::string word) { return word; }
};

struct WholeNumber {
  static constexpr bool quoted = false;

  std::int64_t least = 1;
  std::int64_t most = std::numeric_limits<std::int32_t>::max();

  [[nodiscard]] static std::string placeholder() { return "N"; }
  [[nodiscard]] std::int64_t parse(const std::string& word) const;
  [[nodiscard]] static std::string print(std::int64_t number) { return std::to_string(number); }
};

// Never negative, and always within fp32's range.
struct Number {
  static constexpr bool quoted = false;

  bool may_be_zero = true;
  bool below_one = false;

  [[nodiscard]] static std::string placeholder() { return "X"; }
  [[nodiscard]] double parse(const std::string& word) const;
  [[nodiscard]] static std::string print(double number);
};

// Such as 22GiB, 1.5GB or 512M. A bare prefix is a power of 1,024.
struct ByteCount {
  static constexpr bool quoted = true;

  [[nodiscard]] static std::string placeholder() { return "SIZE"; }
  [[nodiscard]] static std::int64_t parse(const std::string& word);
  [[nodiscard]] static std::string print(std::int64_t bytes);
};

// Choices by their place in a list.
struct Names {
  static constexpr bool quoted = true;

  std::vector<std::string> names;

  [[nodiscard]] std::string placeholder() const;
  [[nodiscard]] std::size_t index_of(const std::string& word) const;
};

// `names` are in the order of the enumerators.
template <typename Enum>
struct Choice : Names {
  [[nodiscard]] Enum parse(const std::string& word) const {
    return static_cast<Enum>(index_of(word));
  }

  [[nodiscard]] std::string print(Enum choice) const {
    const auto index = static_cast<std::size_t>(choice);
    return index < names.size() ? names[index] : "another value";  // which `parse` refuses
  }
};

}  // namespace plait
