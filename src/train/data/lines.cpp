#include "train/data/lines.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"
#include "io/file.h"

namespace plait {

bool LineReader::read_more() {
  std::array<char, 1 << 16> block;
  ssize_t count = 0;
  while ((count = ::read(descriptor_, block.data(), block.size())) < 0) {
    if (errno != EINTR) refuse("cannot read {}: {}", name_, last_error());
  }
  buffer_.append(block.data(), count);
  return count > 0;
}

std::optional<std::string_view> LineReader::next() {
  std::size_t end = buffer_.find('\n', begin_);
  while (end == std::string::npos) {
    buffer_.erase(0, begin_);
    begin_ = 0;
    const std::size_t searched = buffer_.size();
    end = searched <= limit_ && read_more() ? buffer_.find('\n', searched) : searched;
  }
  if (buffer_.empty()) return std::nullopt;

  const std::string_view line = std::string_view(buffer_).substr(begin_, end - begin_);
  begin_ = std::min(end + 1, buffer_.size());
  ++number_;
  return line;
}

}  // namespace plait
