// Reads a file or a pipe line by line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plait {

class LineReader {
 public:
  // Borrows the descriptor. `name` is for errors. A line of more than `limit` bytes comes back
  // as soon as it has passed the limit, and then there is no telling where the next one begins.
  LineReader(int descriptor, std::string name, std::size_t limit = std::string::npos)
      : descriptor_(descriptor), name_(std::move(name)), limit_(limit) {}

  // Without its LF, which the last line may lack. Valid until the next call.
  std::optional<std::string_view> next();

  // Of the line that `next` last returned, from 1.
  [[nodiscard]] std::int64_t number() const { return number_; }

 private:
  bool read_more();

  int descriptor_;
  std::string name_;
  std::size_t limit_;
  std::string buffer_;
  std::size_t begin_ = 0;  // of the next line in the buffer
  std::int64_t number_ = 0;
};

}  // namespace plait
