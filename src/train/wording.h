// Pieces of the messages that people read.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "base/strings.h"

namespace plait {

using Seconds = std::chrono::duration<double>;

std::string with_commas(std::int64_t number);                     // 1,024
std::string counted(std::int64_t number, std::string_view noun);  // 1 row, 1,024 rows
std::string readable_size(Bytes bytes);                           // 1.5 GiB
std::string readable_time(Seconds time);                          // 2h 05m

// The shortest digits that read back as the same double. JSON has no NaN or infinity: they are
// null.
std::string json_number(double number);

// Quoted, if a shell would otherwise change it.
std::string shell_word(const std::string& word);

// At most some forty letters of `value`, which show where it first differs from `other`.
std::string excerpt(std::string_view value, std::string_view other);

// The candidate that `word` most resembles. There must be at least one.
std::string nearest(std::string_view word, std::span<const std::string> candidates);

}  // namespace plait
