#include "train/wording.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "base/error.h"

namespace plait {
namespace {

// How many letters must be added, dropped, changed or swapped with a neighbour, whatever their
// case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };

  // [i][j] is the distance between the first i letters of `a` and the first j of `b`.
  std::vector distance(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& best = distance[i][j];
      best = std::max(i, j);
      if (i == 0 || j == 0) continue;

      best = std::min({distance[i - 1][j] + 1, distance[i][j - 1] + 1,
                       distance[i - 1][j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        best = std::min(best, distance[i - 2][j - 2] + 1);
      }
    }
  }
  return distance[a.size()][b.size()];
}

}  // namespace

std::string with_commas(std::int64_t number) {
  if (std::abs(number) < 1000) return std::to_string(number);
  return text("{},{:03}", with_commas(number / 1000), std::abs(number % 1000));
}

std::string counted(std::int64_t number, std::string_view noun) {
  return text("{} {}{}", with_commas(number), noun, number == 1 ? "" : "s");
}

std::string readable_size(Bytes bytes) {
  auto size = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (size < 1024) return text("{:.{}f} {}", size, size < 100 ? 1 : 0, unit);
    size /= 1024;
  }
  return text("{:.1f} TiB", size);
}

std::string readable_time(Seconds time) {
  const std::int64_t seconds = std::llround(time.count());
  if (seconds < 60) return text("{}s", seconds);
  if (seconds < 3600) return text("{}m {:02}s", seconds / 60, seconds % 60);
  return text("{}h {:02}m", seconds / 3600, seconds / 60 % 60);
}

std::string json_number(double number) {
  return std::isfinite(number) ? text("{}", number) : "null";
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("+,-./:=@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;

  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

std::string excerpt(std::string_view value, std::string_view other) {
  constexpr std::size_t length = 40;
  const std::size_t same = std::ranges::mismatch(value, other).in1 - value.begin();
  const std::size_t begin = same < length ? 0 : same - (length / 2);
  return text("{}{}{}", begin > 0 ? "..." : "", value.substr(begin, length),
              begin + length < value.size() ? "..." : "");
}

std::string nearest(std::string_view word, std::span<const std::string> candidates) {
  // Relative to the length, or short names such as "dp" would be near to everything. A name
  // within the word, as "warmup" in "warmup-steps", counts as nearer.
  return *std::ranges::min_element(candidates, {}, [&](const std::string& candidate) {
    const bool is_part = candidate.size() > 3 && word.find(candidate) != std::string_view::npos;
    return static_cast<double>(edit_distance(word, candidate)) * (is_part ? 0.5 : 1) /
           static_cast<double>(word.size() + candidate.size());
  });
}

}  // namespace plait
