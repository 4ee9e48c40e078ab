#include "plan/units.h"

#include <cmath>
#include <initializer_list>

#include "base/error.h"

namespace plait {
namespace {

// The largest unit of which the number has at least `least`.
Unit largest(double number, double least, std::initializer_list<Unit> units) {
  Unit chosen = *units.begin();
  for (const Unit& unit : units) {
    if (number >= least * unit.size) chosen = unit;
  }
  return chosen;
}

}  // namespace

Unit unit_for(double number, Quantity quantity) {
  switch (quantity) {
    case Quantity::count: return largest(number, 1, {{1, ""}, {1e3, "k"}, {1e6, "M"}});
    case Quantity::bytes:
      return largest(number, 1,
                     {{0x1p10, " KiB"}, {0x1p20, " MiB"}, {0x1p30, " GiB"}, {0x1p40, " TiB"}});
    case Quantity::seconds:
      if (number < 1) return {1e-3, " ms"};
      return largest(
          number, 2,
          {{1, " s"}, {60, " min"}, {3600, " h"}, {86400, " days"}, {31557600, " years"}});
    default: return {};
  }
}

std::string readable(double number, Quantity quantity) {
  const Unit unit = unit_for(number, quantity);
  number /= unit.size;
  if (quantity == Quantity::plain || std::abs(number) >= 1e6) {
    return text("{:#.4g}{}", number, unit.suffix);
  }
  const int decimals = static_cast<int>(number < 100) + static_cast<int>(number < 10);
  return text("{:.{}f}{}", number, decimals, unit.suffix);
}

std::string percent(double share) { return text("{:.0f}%", 100 * share); }

}  // namespace plait
