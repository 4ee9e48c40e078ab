// Reads a file or a pipe line by line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plait {

class LineReader {
 public:
  // Borrows the descriptor. `name` is for errors.
  LineReader(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  // Without its LF, which the last line may lack. Valid until the next call.
  std::optional<std::string_view> next();

  // Of the line that `next` last returned, from 1.
  [[nodiscard]] std::int64_t number() const { return number_; }

 private:
  bool read_more();

  int descriptor_;
  std::string name_;
  std::string buffer_;
  std::size_t begin_ = 0;  // of the next line in the buffer
  std::int64_t number_ = 0;
};

}  // namespace plait
