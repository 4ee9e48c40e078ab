// Markup as a type of its own, so that a string can enter a page only as text.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/error.h"

namespace plait::report {

struct Html {
  std::string source;

  Html& operator+=(const Html& more) {
    source += more.source;
    return *this;
  }
  friend Html operator+(Html first, const Html& second) { return std::move(first += second); }
};

// Safe between tags and in a quoted attribute.
std::string escaped(std::string_view words);

template <typename Argument>
auto as_source(const Argument& argument) {
  if constexpr (std::is_same_v<Argument, Html>) {
    return std::string_view(argument.source);
  } else if constexpr (std::is_arithmetic_v<Argument>) {
    return argument;
  } else {
    return escaped(argument);
  }
}

// Like `text`, but escapes every argument that is neither a number nor markup already.
template <typename... Args>
Html html(fmt::format_string<decltype(as_source(std::declval<Args>()))...> format,
          const Args&... args) {
  return {text(format, as_source(args)...)};
}

}  // namespace plait::report
