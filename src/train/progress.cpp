#include "train/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "base/process.h"

namespace plait {
namespace {

constexpr Seconds between_redraws{0.1};
constexpr Seconds between_lines{2};
constexpr std::int64_t steps_averaged = 20;
constexpr std::int64_t longest_bar = 30;

std::string bar(std::int64_t done, std::int64_t steps, std::int64_t width) {
  const std::int64_t filled = width * done / steps;
  return text("[{}{}] ", std::string(filled, '='), std::string(width - filled, ' '));
}

}  // namespace

std::optional<int> terminal_width() {
  const bool is_forwarded = environment_variable("PLAIT_TERMINAL") == "1";
  if (!is_forwarded && isatty(STDERR_FILENO) == 0) return std::nullopt;

  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void Progress::update(const StepMetrics& metrics) {
  // The first step warms everything up, so the second replaces it in the averages.
  const double weight = 1.0 / std::clamp<std::int64_t>(steps_seen_++, 1, steps_averaged);
  time_ += (metrics.time - time_) * weight;
  tokens_ += (static_cast<double>(metrics.tokens) - tokens_) * weight;

  since_shown_ += metrics.time;
  const bool is_due = since_shown_ >= (width_ ? between_redraws : between_lines);
  if (is_due || steps_seen_ == 1 || metrics.step == steps_) show(metrics);
}

void Progress::show(const StepMetrics& metrics) {
  since_shown_ = {};
  std::string line = text("step {}/{}  loss {:.4f}  {} tokens/s  {}  {} left", metrics.step, steps_,
                          metrics.loss, with_commas(std::llround(tokens_ / time_.count())),
                          readable_size(std::ranges::max(metrics.peak_bytes)),
                          readable_time(time_ * static_cast<double>(steps_ - metrics.step)));
  if (!width_) {
    stream_ << line + (metrics.skipped ? "  (skipped: fp16 overflow)\n" : "\n") << std::flush;
    return;
  }

  // A line that wraps cannot be redrawn, so the bar takes only the room that is left.
  const std::int64_t room = *width_ - 1 - std::ssize(line) - std::ssize(bar(0, 1, 0));
  if (room >= 5) line = bar(metrics.step, steps_, std::min(room, longest_bar)) + line;
  stream_ << text("\r{}\033[K", line.substr(0, *width_ - 1)) << std::flush;
  line_is_open_ = true;
}

void Progress::end_line() {
  if (line_is_open_) stream_ << '\n' << std::flush;
  line_is_open_ = false;
}

}  // namespace plait
