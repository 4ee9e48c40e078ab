#include "comm/group.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/range.h"

namespace plait {
namespace {

constexpr Bytes scratch_alignment = 64;

int find_member(const std::vector<int>& ranks, int rank, int world) {
  const auto found = std::ranges::find(ranks, rank);
  if (found == ranks.end()) fail("rank {} forms a group that it is not in", rank);
  if (ranks.front() < 0 || ranks.back() >= world ||
      std::ranges::adjacent_find(ranks, std::greater_equal()) != ranks.end()) {
    fail("a group's ranks must ascend and lie between 0 and {}", world - 1);
  }
  return static_cast<int>(found - ranks.begin());
}

Buffer slice(Buffer buffer, Range range) {
  range = intersect(range, {.begin = 0, .end = buffer.count});
  if (range.empty()) return {.dtype = buffer.dtype};
  return {.data = buffer.data + (range.begin * size_of(buffer.dtype)),
          .count = range.size(),
          .dtype = buffer.dtype};
}

// What `range` covers of the buffers, laid end to end.
std::vector<Buffer> slices(std::span<const Buffer> buffers, Range range) {
  std::vector<Buffer> pieces;
  for (const Buffer& buffer : buffers) {
    if (const Buffer piece = slice(buffer, range); piece.count > 0) pieces.push_back(piece);
    range = {.begin = range.begin - buffer.count, .end = range.end - buffer.count};
  }
  return pieces;
}

// The stretch `window` of each member's part of `whole`.
std::vector<std::vector<Buffer>> parts_of(Buffer whole, std::span<const std::int64_t> counts,
                                          Range window) {
  std::vector<std::vector<Buffer>> parts;
  std::int64_t begin = 0;
  for (const std::int64_t count : counts) {
    parts.push_back({slice(slice(whole, {.begin = begin, .end = begin + count}), window)});
    begin += count;
  }
  return parts;
}

}  // namespace

Group::Group(const Device& device, std::vector<int> ranks, int rank, int world)
    : ranks_(std::move(ranks)),
      member_(find_member(ranks_, rank, world)),
      stream_(device.side_stream()),
      arrivals_(*stream_),
      sums_(*stream_) {}

// A CPU sums terms that are still in its cache. A GPU needs long rounds to hide their launches.
std::int64_t Group::longest_share() const {
  const std::int64_t round = stream_->kind() == DeviceKind::cpu ? 1 << 18 : 1 << 24;
  return std::max<std::int64_t>(round / size(), 1 << 14);
}

void Group::reduce(Round round, const std::vector<Share>& shares, const Share& totals) {
  const Share& mine = shares[member_];
  Bytes share_bytes = 0;
  for (const Buffer& piece : mine) share_bytes += round_up(piece.bytes(), scratch_alignment);
  std::byte* free = arrivals_.take(share_bytes * (size() - 1));

  std::vector<std::vector<Buffer>> terms(mine.size());  // [piece][member]
  for (int peer = 0; peer < size(); ++peer) {
    for (std::size_t piece = 0; piece < mine.size(); ++piece) {
      Buffer& term = terms[piece].emplace_back(mine[piece]);
      if (peer == member_) continue;
      term.data = std::exchange(free, free + round_up(term.bytes(), scratch_alignment));
      round.receives.push_back({.buffer = term, .peer = peer});
    }
    if (peer == member_) continue;
    for (const Buffer& piece : shares[peer]) round.sends.push_back({.buffer = piece, .peer = peer});
  }

  move(round);
  for (std::size_t piece = 0; piece < mine.size(); ++piece) {
    sum_terms(*stream_, terms[piece], totals[piece], sums_);
  }
}

void Group::spread(Round& round, const std::vector<Share>& shares) const {
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == member_) continue;
    for (const Buffer& own : shares[member_]) round.sends.push_back({.buffer = own, .peer = peer});
    for (const Buffer& its : shares[peer]) round.receives.push_back({.buffer = its, .peer = peer});
  }
}

void Group::all_reduce(std::span<const Buffer> buffers) {
  if (size() == 1) return;
  std::int64_t count = 0;
  for (const Buffer& buffer : buffers) count += buffer.count;
  const std::string transfer = text("an all-reduce of {} elements", count);

  // The sums of one chunk travel with the terms of the next, which halves the number of rounds.
  Round round = {.transfer = transfer};
  const std::int64_t chunk = longest_share() * size();
  for (std::int64_t begin = 0; begin < count; begin += chunk) {
    const Range range = {.begin = begin, .end = std::min(begin + chunk, count)};
    std::vector<Share> shares(size());
    for (int i = 0; i < size(); ++i) shares[i] = slices(buffers, even_part(range, i, size()));

    reduce(std::exchange(round, {.transfer = transfer}), shares, shares[member_]);
    spread(round, shares);
  }
  move(round);
}

void Group::all_gather(Buffer part, Buffer whole, std::span<const std::int64_t> counts) {
  const std::vector<Share> shares = parts_of(whole, counts, {.begin = 0, .end = whole.count});
  copy_buffer(*stream_, part, shares[member_].front());

  Round round = {.transfer = text("an all-gather of {} elements", whole.count)};
  spread(round, shares);
  move(round);
}

void Group::reduce_scatter(Buffer whole, Buffer part, std::span<const std::int64_t> counts) {
  const std::string transfer = text("a reduce-scatter of {} elements", whole.count);
  const std::int64_t longest_part = std::ranges::max(counts);
  for (std::int64_t begin = 0; begin < longest_part; begin += longest_share()) {
    const Range window = {.begin = begin, .end = begin + longest_share()};
    reduce({.transfer = transfer}, parts_of(whole, counts, window), {slice(part, window)});
  }
}

void Group::exchange(Buffer outgoing, int to, Buffer incoming, int from) {
  if (to == member_) {
    copy_buffer(*stream_, outgoing, incoming);
    return;
  }

  Round round = {.transfer = "an exchange"};
  if (to != no_peer) round.sends.push_back({.buffer = outgoing, .peer = to});
  if (from != no_peer) round.receives.push_back({.buffer = incoming, .peer = from});
  move(round);
}

}  // namespace plait
