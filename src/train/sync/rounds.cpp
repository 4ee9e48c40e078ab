#include "train/sync/rounds.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "train/sync/timetable.h"

namespace plait {

Rounds::Rounds(const Sync& sync, std::span<const Parameter> parameters, OwnWeights& weights,
               OuterState& outer, Device& device, Transport& world)
    : sync_(sync),
      weights_(weights),
      outer_(outer),
      world_(world),
      has_statistics_(std::ranges::any_of(
          parameters,
          [](const Parameter& parameter) { return parameter.statistic && !parameter.frozen; })),
      fragments_(parcels_by_fragment(sync, weights.pieces(), parameters)),
      units_(parameters.size(), 1),
      courier_(sync, largest_size(fragments_), device, world) {}

std::span<float> Rounds::weights_of(const WeightPiece& piece) {
  scratch_.resize(piece.own.size());
  weights_.read(piece, scratch_);
  return scratch_;
}

// The outer gradient: how far this island has moved since the last round, negated.
std::span<float> Rounds::change_of(const WeightPiece& piece) {
  const std::span<float> values = weights_of(piece);
  std::ranges::transform(outer_.read(Outer::weight, piece), values, values.begin(), std::minus());
  return values;
}

void Rounds::start_after(std::int64_t step) {
  if (step == 0 && sync_.keeps_outer()) {
    for (const WeightPiece& piece : weights_.pieces()) {
      weights_.read(piece, outer_.read(Outer::weight, piece));
      outer_.write_back(Outer::weight, piece);
    }
  }

  const std::optional<FragmentLeg> next = leg_during(sync_, step + 1);
  if (!next) return;
  const Parcels& fragment = fragments_[next->fragment];
  agree_on_units(fragment);
  pack(fragment.front());
  for (std::int64_t leg = 0; leg < next->index; ++leg)
    courier_.start(fragment.front().size, leg, sync_.overlap);
  courier_.wait();
}

void Rounds::before_step(std::int64_t step) {
  if (const std::optional<FragmentLeg> leg = leg_during(sync_, step))
    courier_.start(fragments_[leg->fragment].front().size, leg->index, sync_.overlap);
}

void Rounds::after_step(std::int64_t step) {
  if (const std::optional<FragmentLeg> leg = leg_during(sync_, step)) {
    courier_.wait();
    if (leg->index + 1 == sync_.overlap) unpack(fragments_[leg->fragment].front());
  }

  const std::optional<int> departure = departure_after(sync_, step);
  if (!departure) return;
  begin_round(fragments_[*departure]);
  for (const Parcel& parcel : fragments_[*departure]) {
    pack(parcel);
    if (sync_.overlap > 0) continue;
    courier_.start(parcel.size);
    courier_.wait();
    unpack(parcel);
  }
}

void Rounds::begin_round(const Parcels& fragment) {
  if (!sync_.keeps_unsent()) return;
  weights_.take_back();
  for (const Parcel& parcel : fragment) {
    for (const auto& [piece, at] : parcel.items) {
      const std::span<float> unsent = outer_.read(Outer::unsent, piece);
      std::ranges::transform(unsent, change_of(piece), unsent.begin(), std::plus());
      outer_.write_back(Outer::unsent, piece);
    }
  }
  agree_on_units(fragment);
}

// A whole tensor has one unit in all islands, so codes can be summed, and no layout changes them.
void Rounds::agree_on_units(const Parcels& fragment) {
  if (sync_.compression != Compression::int8) return;
  std::vector<float> largest(units_.size());
  for (const Parcel& parcel : fragment) {
    for (const auto& [piece, at] : parcel.items) {
      float& own = largest[piece.parameter];
      for (const float value : outer_.read(Outer::unsent, piece))
        own = std::max(own, std::abs(value));
    }
  }

  std::ranges::fill(units_, 0);
  const std::size_t bytes = std::span(largest).size_bytes();
  for (const std::string& note :
       world_.share({reinterpret_cast<const char*>(largest.data()), bytes})) {
    std::memcpy(largest.data(), note.data(), bytes);
    for (std::size_t i = 0; i < units_.size(); ++i)
      units_[i] = std::max(units_[i], largest[i] / largest_code);
  }
}

void Rounds::pack(const Parcel& parcel) {
  for (const auto& [piece, at] : parcel.items) {
    if (sync_.keeps_unsent()) {
      const std::span<const float> unsent = outer_.read(Outer::unsent, piece);
      scratch_.assign(unsent.begin(), unsent.end());
      round_off(sync_.compression, unit_of(piece), scratch_);
      courier_.put(at, scratch_);
    } else {
      courier_.put(at, change_of(piece));
    }
  }
}

// Error feedback: what rounding left stays for the next round.
void Rounds::deduct_sent(const WeightPiece& piece) {
  const std::span<float> unsent = outer_.read(Outer::unsent, piece);
  scratch_.assign(unsent.begin(), unsent.end());
  const float unit = unit_of(piece);
  round_off(sync_.compression, unit, scratch_);
  for (std::size_t i = 0; i < unsent.size(); ++i) unsent[i] -= scratch_[i] * unit;
  outer_.write_back(Outer::unsent, piece);
}

void Rounds::unpack(const Parcel& parcel) {
  const auto rate = static_cast<float>(sync_.outer_rate);
  const auto decay = static_cast<float>(sync_.outer_momentum);
  const auto islands = static_cast<float>(sync_.islands);
  weights_.take_back();

  for (const auto& [piece, at] : parcel.items) {
    if (sync_.keeps_unsent()) deduct_sent(piece);
    sums_.resize(piece.own.size());
    courier_.get(at, sums_);

    // As torch.optim.SGD with `nesterov=True`.
    const std::span<float> outer = outer_.read(Outer::weight, piece);
    const std::span<float> momentum = outer_.read(Outer::momentum, piece);
    const float unit = unit_of(piece);
    for (std::size_t i = 0; i < outer.size(); ++i) {
      const float gradient = sums_[i] * unit / islands;
      momentum[i] = (decay * momentum[i]) + gradient;
      outer[i] -= rate * (gradient + (decay * momentum[i]));
    }
    outer_.write_back(Outer::weight, piece);
    outer_.write_back(Outer::momentum, piece);

    if (sync_.overlap == 0) {
      weights_.write(piece, outer);
      continue;
    }
    // The island has moved on meanwhile, and keeps half of that, as in Streaming DiLoCo.
    const std::span<float> mixed = weights_of(piece);
    for (std::size_t i = 0; i < mixed.size(); ++i) mixed[i] = (mixed[i] + outer[i]) / 2;
    weights_.write(piece, mixed);
  }
}

bool Rounds::agree_after(std::int64_t step) const {
  const bool all_travel_at_once = sync_.fragments == 1 && sync_.overlap == 0 && !has_statistics_;
  return sync_.islands == 1 || (all_travel_at_once && step % sync_.every == 0);
}

void Rounds::average(const std::function<void(const WeightPiece&, std::span<float>)>& take) {
  for (const Parcel& parcel : parcels_of(weights_.pieces())) {
    sums_.resize(parcel.size);
    const auto values_of = [&](const Parcel::Item& item) {
      return std::span(sums_).subspan(item.at, item.piece.own.size());
    };
    for (const Parcel::Item& item : parcel.items) weights_.read(item.piece, values_of(item));
    courier_.sum_exactly(sums_);
    for (float& sum : sums_) sum /= static_cast<float>(sync_.islands);
    for (const Parcel::Item& item : parcel.items) take(item.piece, values_of(item));
  }
}

}  // namespace plait
