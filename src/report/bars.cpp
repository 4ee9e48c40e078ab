#include "report/bars.h"

#include <algorithm>
#include <array>
#include <optional>

namespace plait::report {
namespace {

// How much of one pixel a kind of work fills, and with what.
struct Claim {
  double share = 0;
  double longest = 0;
  const Span* main = nullptr;  // the span that fills the most
};

// By `Work`, and then for the time in which nothing happens.
constexpr std::size_t idle = static_cast<std::size_t>(Work::transfer) + 1;
using Claims = std::array<Claim, idle + 1>;

std::vector<Claims> claims_of(const Lane& lane, bool transfers, double seconds, int pixels) {
  std::vector<Claims> claims(pixels);
  for (const Span& span : lane.spans) {
    if ((span.work == Work::transfer) != transfers) continue;
    const double left = std::min(span.begin / seconds, 1.0) * pixels;
    const double right = std::min(span.end / seconds, 1.0) * pixels;
    for (int pixel = static_cast<int>(left); pixel < right; ++pixel) {
      const double share = std::min<double>(right, pixel + 1) - std::max<double>(left, pixel);
      Claim& claim = claims[pixel].at(static_cast<std::size_t>(span.work));
      claim.share = std::min(claim.share + share, 1.0);
      if (share > claim.longest) claim = {.share = claim.share, .longest = share, .main = &span};
    }
  }

  for (Claims& pixel : claims) {
    double left_over = 1;
    for (const Claim& claim : pixel) left_over -= claim.share;
    pixel[idle].share = left_over;
  }
  return claims;
}

// Gives the pixel to the claimant that is owed the most. Nothing stands for idle time.
const Span* award(const Claims& claims, std::array<double, idle + 1>& owed) {
  std::optional<std::size_t> winner;
  for (std::size_t work = 0; work < claims.size(); ++work) {
    if (claims.at(work).share < 1e-6) continue;
    owed.at(work) += claims.at(work).share;
    if (!winner || owed.at(work) > owed.at(*winner)) winner = work;
  }
  owed.at(*winner) -= 1;
  return claims.at(*winner).main;
}

bool continues(const Bar& bar, const Span& span, int pixel) {
  return bar.left + bar.width == pixel && bar.span.work == span.work &&
         bar.span.micro_batch == span.micro_batch;
}

}  // namespace

std::vector<Bar> bars_of(const Lane& lane, double seconds, int pixels) {
  std::vector<Bar> bars;
  for (const bool transfers : {false, true}) {
    const std::vector<Claims> claims = claims_of(lane, transfers, seconds, pixels);
    std::array<double, idle + 1> owed{};
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const Span* const span = award(claims[pixel], owed);
      if (span == nullptr) continue;
      if (bars.empty() || !continues(bars.back(), *span, pixel)) {
        bars.push_back({.span = *span, .left = pixel});
      }
      bars.back().width += 1;
      bars.back().span.end = std::max(bars.back().span.end, span->end);
    }
  }
  return bars;
}

}  // namespace plait::report
