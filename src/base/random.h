// Randomness as a pure function of a key and a counter. No generator has state, so a random value
// is the same whichever rank asks for it, and however often.
#pragma once

#include <cstdint>
#include <string_view>

namespace plait {

// SplitMix64's finalizer (Steele, Lea and Flood, 2014).
constexpr std::uint64_t mix(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31U);
}

// The `counter`-th random word under `key`. A word serves as a key in turn.
constexpr std::uint64_t random_word(std::uint64_t key, std::uint64_t counter) {
  return mix(mix(key) + ((counter + 1) * 0x9E3779B97F4A7C15ULL));
}

// FNV-1a. It is stable across builds, unlike std::hash.
constexpr std::uint64_t hash_text(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325ULL;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001B3ULL;
  return hash;
}

// What makes one dropout's mask differ from another's.
constexpr std::int64_t salt_for(std::string_view name) {
  return static_cast<std::int64_t>(hash_text(name) >> 1U);
}

}  // namespace plait
