#include "comm/cases/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace plait {
namespace {

using Values = std::vector<float>;
using Counts = std::vector<std::int64_t>;

constexpr std::initializer_list<DType> float_types = {DType::fp32, DType::bf16, DType::fp16};

// Longer than a CPU's round, so that a sum takes several.
constexpr std::int64_t long_count = 300'007;

// Integers that every type holds and fp32 adds exactly, in any order. Their sums need more bits
// than bf16 has, so a transport that rounds twice is found out.
Values terms(int rank, std::int64_t count, std::int64_t first = 0) {
  Values values(count);
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>((((first + i) * (37 + (6 * rank))) + (101 * rank)) % 251);
  }
  return values;
}

Values sums(const std::vector<int>& ranks, DType dtype, std::int64_t count,
            std::int64_t first = 0) {
  Values total(count);
  for (const int rank : ranks) {
    std::ranges::transform(total, terms(rank, count, first), total.begin(), std::plus());
  }
  std::vector<std::byte> rounded(count * size_of(dtype));
  narrow(total, dtype, rounded.data());
  widen(rounded.data(), dtype, total);
  return total;
}

void expect(std::string_view what, const Array& array, const Values& wanted) {
  const Values found = array.values();
  const auto [is, ought] = std::ranges::mismatch(found, wanted);
  if (is == found.end()) return;
  fail("{}: element {} of {} {} is {}, not {}", what, is - found.begin(), found.size(),
       name_of(array.buffer().dtype), *is, *ought);
}

class Cases {
 public:
  Cases(Device& device, Transport& transport)
      : device_(device),
        transport_(transport),
        rank_(transport.rank()),
        size_(transport.size()),
        ranks_(all_ranks(transport)),
        world_(transport.group(ranks_)) {}

  void share() {
    const auto message = [](int rank, int round) {
      return std::string(static_cast<std::size_t>(rank) * round * 1001,
                         static_cast<char>(rank - 1));
    };
    for (int round = 0; round < 3; ++round) {
      const std::vector<std::string> all = transport_.share(message(rank_, round));
      for (const int rank : ranks_) {
        if (all.at(rank) != message(rank, round)) fail("share: rank {}'s message is wrong", rank);
      }
    }
  }

  void all_reduce(const std::vector<std::pair<std::int64_t, DType>>& shapes, int servers = 0) {
    std::vector<Array> arrays;
    std::vector<Buffer> buffers(shapes.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const auto [count, dtype] = shapes[i];
      buffers[i] = arrays.emplace_back(device_, terms(rank_, count, count), dtype).buffer();
    }
    (servers == 0 ? world_->all_reduce(buffers) : world_->reduce_on_servers(buffers, servers))();
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const auto [count, dtype] = shapes[i];
      expect("all-reduce", arrays[i], sums(ranks_, dtype, count, count));
    }
  }

  void sums_repeat_bit_for_bit() {
    Values inexact(1009);
    for (int i = 0; i < std::ssize(inexact); ++i) {
      inexact[i] = std::sin(static_cast<float>(i + rank_)) * std::pow(7.0F, (i + rank_) % 5);
    }
    const Array first(device_, inexact);
    const Array second(device_, inexact);
    world_->all_reduce({first.buffer()})();
    world_->all_reduce({second.buffer()})();

    const Values sum = first.values();
    expect("a repeated sum", second, sum);
    const std::string bits(reinterpret_cast<const char*>(sum.data()), sum.size() * sizeof(float));
    if (std::ranges::count(transport_.share(bits), bits) != size_) fail("the members' sums differ");
  }

  // With `in_place`, a member's part is its own stretch of the whole.
  void scatter_and_gather(const Counts& counts, DType dtype, bool in_place) {
    const std::int64_t count = std::reduce(counts.begin(), counts.end());
    const std::int64_t first = std::reduce(counts.begin(), counts.begin() + rank_);
    const Array whole(device_, terms(rank_, count), dtype);
    const Array apart(device_, Values(counts[rank_], -1), dtype);
    Buffer part = apart.buffer();
    if (in_place) part.data = whole.buffer().data + (first * size_of(dtype));

    world_->reduce_scatter(whole.buffer(), part, counts)();
    if (!in_place) {
      expect("reduce-scatter", apart, sums(ranks_, dtype, part.count, first));
      expect("reduce-scatter's input", whole, terms(rank_, count));
    }
    world_->all_gather(part, whole.buffer(), counts)();
    expect("all-gather", whole, sums(ranks_, dtype, count));
  }

  // Rank 0 sends nothing.
  void ring() {
    const auto count = [](int rank) { return 40'009 * rank; };
    const int before = (rank_ + size_ - 1) % size_;
    const Array outgoing(device_, terms(rank_, count(rank_)));
    const Array incoming(device_, Values(count(before), -1));
    world_->exchange(outgoing.buffer(), (rank_ + 1) % size_, incoming.buffer(), before)();
    expect("ring", incoming, terms(before, count(before)));
  }

  void pipeline() {
    const Array passed(device_, terms(rank_, 1013));
    if (rank_ > 0) {
      transport_.group({rank_ - 1, rank_})->exchange({}, no_peer, passed.buffer(), 0)();
    }
    if (rank_ + 1 < size_) {
      transport_.group({rank_, rank_ + 1})->exchange(passed.buffer(), 1, {}, no_peer)();
    }
    expect("pipeline", passed, terms(0, 1013));
  }

  // The second sum reads what the first wrote, and is waited for first.
  void transfers_keep_their_order() {
    const Array array(device_, Values(103, 1));
    const Wait first = world_->all_reduce({array.buffer()});
    world_->all_reduce({array.buffer()})();
    first();
    expect("two sums in a row", array, Values(103, static_cast<float>(size_ * size_)));
  }

  void groups_overlap() {
    std::vector<int> alike;
    for (int rank = rank_ % 2; rank < size_; rank += 2) alike.push_back(rank);
    const std::vector<std::vector<int>> members = {ranks_, alike, {rank_}};

    std::vector<Array> arrays;
    std::vector<std::unique_ptr<Communicator>> groups;
    std::vector<Wait> waits(members.size());
    for (std::size_t i = 0; i < members.size(); ++i) {
      const Buffer buffer = arrays.emplace_back(device_, terms(rank_, 5003)).buffer();
      waits[i] = groups.emplace_back(transport_.group(members[i]))->all_reduce({buffer});
    }
    for (std::size_t i = members.size(); i-- > 0;) {
      waits[i]();
      expect("overlapping groups", arrays[i], sums(members[i], DType::fp32, 5003));
    }
  }

  // Neighbours start two groups' transfers in opposite orders, which NCCL does not allow.
  void groups_do_not_hold_each_other_up() {
    if (device_.kind() != DeviceKind::cpu) return;
    const std::unique_ptr<Communicator> other = transport_.group(ranks_);
    const Array a(device_, terms(rank_, 7));
    const Array b(device_, terms(rank_, 11));
    const bool odd = rank_ % 2 == 1;

    const Wait first = odd ? world_->all_reduce({a.buffer()}) : other->all_reduce({b.buffer()});
    (odd ? other->all_reduce({b.buffer()}) : world_->all_reduce({a.buffer()}))();
    first();
    expect("the first group", a, sums(ranks_, DType::fp32, 7));
    expect("the second group", b, sums(ranks_, DType::fp32, 11));
  }

 private:
  Device& device_;
  Transport& transport_;
  int rank_;
  int size_;
  std::vector<int> ranks_;
  std::unique_ptr<Communicator> world_;
};

}  // namespace

Array::Array(Device& device, const std::vector<float>& values, DType dtype)
    : device_(&device),
      memory_(device.allocate(std::ssize(values) * size_of(dtype))),
      buffer_{.data = memory_.get(), .count = std::ssize(values), .dtype = dtype} {
  std::vector<std::byte> bytes(buffer_.bytes());
  narrow(values, dtype, bytes.data());
  device.upload(buffer_.data, bytes.data(), buffer_.bytes());
}

std::vector<float> Array::values() const {
  std::vector<std::byte> bytes(buffer_.bytes());
  device_->download(bytes.data(), buffer_.data, buffer_.bytes());
  Values values(buffer_.count);
  widen(bytes.data(), buffer_.dtype, values);
  return values;
}

std::vector<int> all_ranks(const Transport& transport) {
  std::vector<int> ranks(transport.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void run_transport_cases(Device& device, Transport& transport) {
  Cases cases(device, transport);
  cases.share();

  const Counts even(transport.size(), 67);
  const Counts nothing(transport.size(), 0);
  Counts uneven(transport.size());
  for (const int rank : all_ranks(transport)) uneven[rank] = rank == 1 ? 0 : 5 + (259 * rank);

  for (const DType dtype : float_types) {
    cases.all_reduce({{1, dtype}});
    cases.all_reduce({{3, dtype}, {0, dtype}, {1031, dtype}, {1, dtype}});
    for (int servers = 1; servers <= transport.size(); ++servers) {
      cases.all_reduce({{3, dtype}, {0, dtype}, {1031, dtype}}, servers);
    }
    for (const Counts& counts : {even, uneven, nothing}) {
      cases.scatter_and_gather(counts, dtype, /*in_place=*/false);
      cases.scatter_and_gather(counts, dtype, /*in_place=*/true);
    }
  }
  cases.all_reduce({});
  cases.all_reduce({{0, DType::fp32}});
  cases.all_reduce({{5, DType::fp16}, {long_count, DType::fp32}, {long_count, DType::bf16}});
  cases.all_reduce({{long_count, DType::fp32}}, /*servers=*/1);
  uneven.front() = long_count;
  cases.scatter_and_gather(uneven, DType::fp32, /*in_place=*/false);

  cases.sums_repeat_bit_for_bit();
  cases.ring();
  cases.pipeline();
  cases.transfers_keep_their_order();
  cases.groups_overlap();
  cases.groups_do_not_hold_each_other_up();
}

}  // namespace plait
