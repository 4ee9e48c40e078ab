#include "train/metrics.h"

#include <charconv>
#include <fstream>
#include <span>
#include <string_view>

#include "base/error.h"

namespace plait {
namespace {

constexpr std::string_view row_start = R"({"step": )";

std::optional<std::int64_t> step_of(const std::string& row) {
  if (!row.starts_with(row_start)) return std::nullopt;
  std::int64_t step = 0;
  const auto result = std::from_chars(row.data() + row_start.size(), row.data() + row.size(), step);
  return result.ec == std::errc() ? std::optional(step) : std::nullopt;
}

template <typename Number>
std::string listed(const std::vector<Number>& numbers) {
  std::string list;
  for (const Number number : numbers) list += text("{}{}", list.empty() ? "" : ", ", number);
  return list;
}

}  // namespace

std::string to_json(const StepMetrics& metrics) {
  std::string row = text(R"({}{}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens": {}, )"
                         R"("step_seconds": {}, "peak_bytes": [{}])",
                         row_start, metrics.step, json_number(metrics.loss),
                         json_number(metrics.grad_norm), json_number(metrics.rate), metrics.tokens,
                         json_number(metrics.time.count()), listed(metrics.peak_bytes));
  if (metrics.offload) {
    row += text(R"(, "offload_seconds": {}, "offload_wait_seconds": {})",
                metrics.offload->first.count(), metrics.offload->second.count());
  }
  if (!metrics.island_seconds.empty()) {
    row += text(R"(, "sync_seconds": {}, "island_seconds": [{}])", metrics.sync.count(),
                listed(metrics.island_seconds));
  }
  if (metrics.scores) row += ", " + json_members(*metrics.scores, "eval_");
  if (metrics.loss_scale) {
    row += text(R"(, "loss_scale": {}, "skipped": {})", *metrics.loss_scale, metrics.skipped);
  }
  return row + "}";
}

void append_metrics(const Path& path, const StepMetrics& metrics) {
  const std::string row = to_json(metrics) + "\n";
  File file(path, std::filesystem::exists(path) ? File::Mode::update : File::Mode::create);
  file.write(file.size(), std::as_bytes(std::span(row)));
}

void trim_metrics(const Path& path, std::int64_t step) {
  if (!std::filesystem::exists(path)) return;

  Bytes kept = 0;
  std::ifstream rows(path);
  if (!rows) fail("cannot read {}: {}", path.string(), last_error());
  for (std::string row; std::getline(rows, row) && !rows.eof();) {
    if (step_of(row) > step) break;
    kept += std::ssize(row) + 1;
  }

  if (kept != static_cast<Bytes>(std::filesystem::file_size(path))) {
    File(path, File::Mode::update).resize(kept);
  }
}

std::int64_t last_step_in(const Path& path) {
  std::int64_t last = 0;
  std::ifstream rows(path);
  for (std::string row; std::getline(rows, row);) last = step_of(row).value_or(last);
  return last;
}

std::int64_t count_skipped_steps(const Path& path) {
  std::int64_t count = 0;
  std::ifstream rows(path);
  for (std::string row; std::getline(rows, row);) count += row.ends_with(R"("skipped": true})");
  return count;
}

}  // namespace plait
