// The ranks of a job, arranged as a grid with one axis for each kind of parallelism.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace plait {

// From the outermost to the innermost: tensor-parallel peers are neighbours, on the fastest links.
enum class Axis : std::uint8_t { pp, dp, cp, tp };

constexpr std::array<Axis, 4> all_axes = {Axis::pp, Axis::dp, Axis::cp, Axis::tp};

constexpr std::string_view name_of(Axis axis) {
  constexpr std::array<std::string_view, 4> names = {"pp", "dp", "cp", "tp"};
  return names.at(static_cast<std::size_t>(axis));
}

// A set of axes.
class Axes {
 public:
  constexpr Axes() = default;
  constexpr Axes(std::initializer_list<Axis> axes) {
    for (const Axis axis : axes) bits_ |= bit(axis);
  }

  [[nodiscard]] constexpr bool has(Axis axis) const { return (bits_ & bit(axis)) != 0; }
  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }

  constexpr Axes operator|(Axes other) const { return from_bits(bits_ | other.bits_); }
  constexpr Axes operator&(Axes other) const { return from_bits(bits_ & other.bits_); }
  constexpr Axes operator-(Axes other) const { return from_bits(bits_ & ~other.bits_); }
  auto operator<=>(const Axes&) const = default;

 private:
  static constexpr unsigned bit(Axis axis) { return 1U << static_cast<unsigned>(axis); }

  static constexpr Axes from_bits(unsigned bits) {
    Axes axes;
    axes.bits_ = bits;
    return axes;
  }

  unsigned bits_ = 0;
};

// The number that a mesh or a place has for one axis.
template <typename PerAxis>
constexpr auto& along(PerAxis& numbers, Axis axis) {
  const std::array members = {&numbers.pp, &numbers.dp, &numbers.cp, &numbers.tp};
  return *members.at(static_cast<std::size_t>(axis));
}

struct Mesh {
  int pp = 1;
  int dp = 1;
  int cp = 1;
  int tp = 1;

  // For unequal devices: the proportions in which the ranks along tp split the model, and those in
  // a group of ZeRO's split its state. Empty for equal parts.
  std::vector<int> tp_shares;
  std::vector<int> zero_shares;

  constexpr int& operator[](Axis axis) { return along(*this, axis); }
  constexpr int operator[](Axis axis) const { return along(*this, axis); }
  bool operator==(const Mesh&) const = default;
};

struct Place {
  int pp = 0;
  int dp = 0;
  int cp = 0;
  int tp = 0;

  constexpr int& operator[](Axis axis) { return along(*this, axis); }
  constexpr int operator[](Axis axis) const { return along(*this, axis); }
  bool operator==(const Place&) const = default;
};

// Ranks that differ only along dp and cp, and agree in this, hold about as much as each other.
inline int zero_share_at(const Mesh& mesh, const Place& place) {
  return mesh.zero_shares.empty() ? 1 : mesh.zero_shares[place.dp % mesh.zero_shares.size()];
}

constexpr int rank_count(const Mesh& mesh) { return mesh.pp * mesh.dp * mesh.cp * mesh.tp; }

constexpr int rank_at(const Mesh& mesh, const Place& place) {
  int rank = 0;
  for (const Axis axis : all_axes) rank = (rank * mesh[axis]) + place[axis];
  return rank;
}

constexpr Place place_of(const Mesh& mesh, int rank) {
  return {.pp = rank / (mesh.tp * mesh.cp * mesh.dp),
          .dp = rank / (mesh.tp * mesh.cp) % mesh.dp,
          .cp = rank / mesh.tp % mesh.cp,
          .tp = rank % mesh.tp};
}

// The axes along which a mesh has more than one rank.
constexpr Axes axes_of(const Mesh& mesh) {
  Axes axes;
  for (const Axis axis : all_axes) {
    if (mesh[axis] > 1) axes = axes | Axes{axis};
  }
  return axes;
}

// `place` and the places that differ from it only along `axes`, in the order of their ranks.
inline std::vector<Place> places_along(const Mesh& mesh, const Place& place, Axes axes) {
  std::vector<Place> places = {place};
  for (const Axis axis : all_axes) {
    if (!axes.has(axis)) continue;
    std::vector<Place> longer;
    for (Place member : places) {
      for (member[axis] = 0; member[axis] < mesh[axis]; ++member[axis]) longer.push_back(member);
    }
    places = std::move(longer);
  }
  return places;
}

}  // namespace plait
