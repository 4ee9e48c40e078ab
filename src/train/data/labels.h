// The classes of a classifier: which ones the data has, and which one a label means.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "train/data/reading.h"

namespace plait {

// As in python/plait/labels.py. A file has no labels if its first so many rows have none.
constexpr std::int64_t class_limit = 10'000;
constexpr std::int64_t labelled_within = 1000;

// Sorted as numbers if all are, and otherwise as text.
std::vector<std::string> in_order_of_classes(const std::set<std::string>& labels);

// The labels in the data, in that order unless the files themselves declare one. Empty if the rows
// have no labels.
std::vector<std::string> find_labels(std::span<const std::string> paths, const RowReading& reading);

// The class of this name, in any case and any spelling of a whole number. Where no name is one, a
// number is the class itself.
std::optional<std::int64_t> class_named(std::string_view label, std::span<const std::string> names);

// Refuses names that would give a trained class another place in a head that is kept.
void require_places_kept(std::span<const std::string> trained, std::span<const std::string> names);

}  // namespace plait
