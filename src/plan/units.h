// Quantities in the units that suit their size.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace plait {

enum class Quantity : std::uint8_t { plain, count, seconds, bytes };

struct Unit {
  double size = 1;
  std::string_view suffix;
};

Unit unit_for(double number, Quantity quantity);

// With three digits, such as "1.50 GiB", or four for a plain number.
std::string readable(double number, Quantity quantity);

std::string percent(double share);

}  // namespace plait
