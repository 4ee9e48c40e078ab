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

void add_messages(std::vector<Message>& messages, const std::vector<Buffer>& share, int peer) {
  for (const Buffer& piece : share) messages.push_back({.buffer = piece, .peer = peer});
}

// Points the buffers at one stretch of scratch memory.
void lay_out(const std::vector<Buffer*>& buffers, Scratch& scratch) {
  Bytes bytes = 0;
  for (const Buffer* buffer : buffers) bytes += round_up(buffer->bytes(), scratch_alignment);
  std::byte* free = scratch.take(bytes);
  for (Buffer* buffer : buffers) {
    buffer->data = std::exchange(free, free + round_up(buffer->bytes(), scratch_alignment));
  }
}

}  // namespace

Group::Group(const Device& device, std::vector<int> ranks, int rank, const HostNames& hosts)
    : ranks_(std::move(ranks)),
      member_(find_member(ranks_, rank, static_cast<int>(hosts.size()))),
      teams_(ranks_, hosts),
      stream_(device.side_stream()),
      arrivals_(*stream_),
      team_sums_(*stream_),
      sums_(*stream_) {}

// A CPU sums terms that are still in its cache. A network needs longer rounds to hide its latency,
// and a GPU to hide their launches.
std::int64_t Group::longest_share() const {
  const std::int64_t on_cpu = teams_.span_hosts() ? 1 << 20 : 1 << 18;
  const std::int64_t round = stream_->kind() == DeviceKind::cpu ? on_cpu : 1 << 24;
  return std::max<std::int64_t>(round / size(), 1 << 14);
}

void Group::collect(Round round, const std::vector<Sum>& sums) {
  std::vector<std::vector<Buffer>> terms(sums.size());  // [sum][its member]
  std::vector<Buffer*> arriving;
  std::vector<int> senders;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    terms[i].assign(sums[i].members.size(), sums[i].own);
    for (std::size_t j = 0; j < terms[i].size(); ++j) {
      if (sums[i].members[j] == member_) continue;
      arriving.push_back(&terms[i][j]);
      senders.push_back(sums[i].members[j]);
    }
  }
  lay_out(arriving, arrivals_);
  for (std::size_t i = 0; i < arriving.size(); ++i) {
    round.receives.push_back({.buffer = *arriving[i], .peer = senders[i]});
  }

  move(round);
  for (std::size_t i = 0; i < sums.size(); ++i) sum_terms(*stream_, terms[i], sums[i].total, sums_);
}

// These sums stay in fp32, so that the whole is still rounded once.
std::vector<Group::Share> Group::sum_within_team(Round round, const std::vector<Share>& shares) {
  std::vector<Share> totals(size());
  std::vector<Buffer*> pieces;
  for (int owner = 0; owner < size(); ++owner) {
    if (const int delegate = teams_.delegate(member_, owner); delegate != member_) {
      add_messages(round.sends, shares[owner], delegate);
      continue;
    }
    for (const Buffer& piece : shares[owner]) totals[owner].push_back({.count = piece.count});
    for (Buffer& piece : totals[owner]) pieces.push_back(&piece);
  }
  lay_out(pieces, team_sums_);

  std::vector<Sum> sums;
  for (int owner = 0; owner < size(); ++owner) {
    for (std::size_t piece = 0; piece < totals[owner].size(); ++piece) {
      sums.push_back({.own = shares[owner][piece],
                      .members = teams_.team_of(member_),
                      .total = totals[owner][piece]});
    }
  }
  collect(std::move(round), sums);
  return totals;
}

// With teams, each of the two rounds keeps both the network and the hosts' own links busy.
void Group::reduce(Spreading earlier, const std::vector<Share>& shares, const Share& totals) {
  const bool has_teams = !teams_.are_all_alone();
  const std::vector<Share> terms =
      has_teams ? sum_within_team(std::move(earlier.to_delegates), shares) : shares;
  Round round = std::move(has_teams ? earlier.within_teams : earlier.to_delegates);

  for (int owner = 0; owner < size(); ++owner) {
    if (owner != member_) add_messages(round.sends, terms[owner], owner);
  }
  std::vector<Sum> sums;
  sums.reserve(totals.size());
  for (std::size_t piece = 0; piece < totals.size(); ++piece) {
    sums.push_back({.own = terms[member_][piece],
                    .members = teams_.delegates(member_),
                    .total = totals[piece]});
  }
  collect(std::move(round), sums);
}

Group::Spreading Group::spread(const std::string& transfer,
                               const std::vector<Share>& shares) const {
  Round first = {.transfer = transfer};
  for (const int delegate : teams_.delegates(member_)) {
    if (delegate != member_) add_messages(first.sends, shares[member_], delegate);
  }

  Round second = {.transfer = transfer};
  for (int owner = 0; owner < size(); ++owner) {
    if (const int delegate = teams_.delegate(member_, owner); delegate != member_) {
      add_messages(second.receives, shares[owner], delegate);
      continue;
    }
    if (owner != member_) add_messages(first.receives, shares[owner], owner);
    for (const int mate : teams_.team_of(member_)) {
      if (mate != member_) add_messages(second.sends, shares[owner], mate);
    }
  }
  return {.to_delegates = std::move(first), .within_teams = std::move(second)};
}

void Group::deliver(const Spreading& spreading) {
  move(spreading.to_delegates);
  if (!teams_.are_all_alone()) move(spreading.within_teams);
}

void Group::sum_everywhere(std::span<const Buffer> buffers, int owners, const std::string& kind) {
  if (size() == 1) return;
  std::int64_t count = 0;
  for (const Buffer& buffer : buffers) count += buffer.count;
  const std::string transfer = text("{} of {} elements", kind, count);

  // The sums of one chunk travel with the terms of the next, which halves the number of rounds.
  std::vector<Share> shares(size());
  const std::int64_t chunk = longest_share() * owners;
  for (std::int64_t begin = 0; begin < count; begin += chunk) {
    Spreading earlier = spread(transfer, shares);
    const Range range = {.begin = begin, .end = std::min(begin + chunk, count)};
    for (int i = 0; i < owners; ++i) {
      // Owners are spaced evenly, and so lie on as many hosts as they can.
      shares[i * size() / owners] = slices(buffers, even_part(range, i, owners));
    }
    reduce(std::move(earlier), shares, shares[member_]);
  }
  deliver(spread(transfer, shares));
}

void Group::all_reduce(std::span<const Buffer> buffers) {
  sum_everywhere(buffers, size(), "an all-reduce");
}

void Group::reduce_on_servers(std::span<const Buffer> buffers, int servers) {
  sum_everywhere(buffers, servers, "a parameter-server reduction");
}

void Group::all_gather(Buffer part, Buffer whole, std::span<const std::int64_t> counts) {
  const std::vector<Share> shares = parts_of(whole, counts, {.begin = 0, .end = whole.count});
  copy_buffer(*stream_, part, shares[member_].front());
  deliver(spread(text("an all-gather of {} elements", whole.count), shares));
}

void Group::reduce_scatter(Buffer whole, Buffer part, std::span<const std::int64_t> counts) {
  const Round empty = {.transfer = text("a reduce-scatter of {} elements", whole.count)};
  const std::int64_t longest_part = std::ranges::max(counts);
  for (std::int64_t begin = 0; begin < longest_part; begin += longest_share()) {
    const Range window = {.begin = begin, .end = begin + longest_share()};
    reduce({empty, empty}, parts_of(whole, counts, window), {slice(part, window)});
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
