#include "train/setting_kinds.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "train/wording.h"

namespace plait {
namespace {

template <typename T>
std::optional<T> parse_all_of(const std::string& word) {
  T number{};
  const char* end = word.data() + word.size();
  const auto result = std::from_chars(word.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

}  // namespace

bool Switch::parse(const std::string& word) {
  if (word != "true" && word != "false") refuse("must be true or false, not '{}'", word);
  return word == "true";
}

std::string Text::parse(const std::string& word) {
  if (word.empty()) refuse("must not be empty");
  return word;
}

std::string Date::parse(const std::string& word) {
  const auto part = [&](std::size_t begin, std::size_t digits) {
    return parse_all_of<int>(word.substr(begin, digits)).value_or(0);
  };
  const bool has_form = word.size() == placeholder().size() && word[4] == '-' && word[7] == '-';
  if (!has_form || part(0, 4) < 1 ||
      !(std::chrono::year(part(0, 4)) / part(5, 2) / part(8, 2)).ok())
    refuse("must be a date such as 2026-07-04, not '{}'", word);
  return word;
}

std::int64_t WholeNumber::parse(const std::string& word) const {
  std::optional<std::int64_t> number = parse_all_of<std::int64_t>(word);

  // Counts such as 1e4 are whole too. Beyond 2^53 a double may not be what was written.
  const std::optional<double> real = parse_all_of<double>(word);
  if (!number && real && std::abs(*real) < 0x1p53 && *real == std::floor(*real)) {
    number = static_cast<std::int64_t>(*real);
  }

  if (!number || *number < least || *number > most) {
    refuse("must be a whole number from {} to {}, not '{}'", least, with_commas(most), word);
  }
  return *number;
}

double Number::parse(const std::string& word) const {
  const double number = parse_all_of<double>(word).value_or(-1);
  const double limit = below_one ? 1 : std::numeric_limits<float>::max();

  const bool in_range = (may_be_zero ? number >= 0 : number > 0) && number < limit;  // not NaN
  if (!in_range) {
    refuse("must be a number {} 0 and below {:.2g}, not '{}'", may_be_zero ? "at least" : "above",
           limit, word);
  }
  return number + 0.0;  // -0 would print as another job
}

std::string Number::print(double number) {
  const std::string word = text("{}", number);
  return word.find_first_of(".en") == std::string::npos ? word + ".0" : word;
}

std::int64_t ByteCount::parse(const std::string& word) {
  double number = 0;
  const char* const end = word.data() + word.size();
  std::string unit(std::from_chars(word.data(), end, number).ptr, end);
  std::erase(unit, ' ');
  for (char& letter : unit)
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));

  const std::size_t prefix = std::string_view("KMGT").find(unit.empty() ? ' ' : unit.front());
  if (prefix != std::string_view::npos) {
    unit.erase(0, 1);
    number *= std::pow(unit == "B" ? 1000 : 1024, prefix + 1);
    if (unit == "IB" || unit == "I") unit.clear();
  }
  const bool in_range = number >= 0x1p20 && number < 0x1p60;  // not NaN
  if (!in_range || !(unit.empty() || unit == "B")) {
    refuse("must be a size of 1MiB or more with its unit, such as 22GiB or 800MB, not '{}'", word);
  }
  return static_cast<std::int64_t>(number);
}

std::string ByteCount::print(std::int64_t bytes) {
  if (bytes % (1 << 30) == 0) return text("{}GiB", bytes >> 30);
  return bytes % (1 << 20) == 0 ? text("{}MiB", bytes >> 20) : text("{}B", bytes);
}

std::string Names::placeholder() const { return join(names, "|"); }

std::size_t Names::index_of(const std::string& word) const {
  const auto found = std::ranges::find(names, word);
  if (found != names.end()) return found - names.begin();

  refuse("must be one of {}, not '{}'; did you mean {}?", join(names, ", "), word,
         nearest(word, names));
}

}  // namespace plait
