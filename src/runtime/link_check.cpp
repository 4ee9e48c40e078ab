#include "runtime/link_check.h"

#include <algorithm>
#include <numeric>
#include <thread>

#include "base/error.h"
#include "comm/watchdog.h"
#include "comm/whereabouts.h"

namespace plait {
namespace {

constexpr std::int64_t pattern_elements = 1 << 16;
constexpr Bytes pattern_bytes = pattern_elements * sizeof(float);

// Small whole numbers, so that their sum over any number of ranks is exact.
std::vector<float> pattern_of(int rank) {
  std::vector<float> pattern(pattern_elements);
  for (int i = 0; i < pattern_elements; ++i)
    pattern[i] = static_cast<float>(1 + ((rank + i) % 251));
  return pattern;
}

class LinkTester {
 public:
  LinkTester(Device& device, const Timeout& deadline)
      : device_(device), deadline_(deadline), memory_(device.allocate(2 * pattern_bytes)) {}

  [[nodiscard]] Buffer outgoing() const { return {memory_.get(), pattern_elements}; }
  [[nodiscard]] Buffer incoming() const {
    return {memory_.get() + pattern_bytes, pattern_elements};
  }

  void put(Buffer buffer, const std::vector<float>& values) {
    device_.upload(buffer.data, reinterpret_cast<const std::byte*>(values.data()), pattern_bytes);
  }

  // Runs a transfer that should leave `expected` in `incoming`.
  void expect(const std::string& link, const std::vector<float>& expected,
              const std::function<Wait()>& start) {
    std::vector<float> received(pattern_elements);
    const std::jthread alarm = start_alarm(
        deadline_, describe(link, text("delivered no test pattern in {:g} s", deadline_.seconds)) +
                       own_postmark());
    start()();
    device_.download(reinterpret_cast<std::byte*>(received.data()), incoming().data, pattern_bytes);

    if (received == expected) return;
    const bool is_blank = std::ranges::count(received, 0) == pattern_elements;
    fail("{}", describe(link, text("delivered {} in place of a test pattern",
                                   is_blank ? "zeros" : "wrong data")));
  }

 private:
  [[nodiscard]] std::string describe(const std::string& link, const std::string& fault) const {
    return text("{} {}; {}", link, fault,
                device_.kind() == DeviceKind::cuda
                    ? "peer-to-peer may be faulty, so try NCCL_P2P_DISABLE=1"
                    : "check the network and the MPI installation");
  }

  Device& device_;
  const Timeout& deadline_;
  Memory memory_;
};

}  // namespace

void check_links(Device& device, Transport& transport, int reach, const Timeout& deadline) {
  const int ranks = transport.size();
  const int own = transport.rank();
  if (ranks == 1) return;

  std::vector<int> everyone(ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  LinkTester tester(device, deadline);
  const std::unique_ptr<Communicator> group = transport.group(everyone);
  tester.put(tester.outgoing(), pattern_of(own));
  transport.share({});  // a rank that is late is no fault of a link

  for (int distance = 1; distance <= std::min(reach, ranks - 1); ++distance) {
    const int from = (own + ranks - distance) % ranks;
    tester.put(tester.incoming(), std::vector<float>(pattern_elements));
    tester.expect(text("the link from rank {} to rank {}", from, own), pattern_of(from), [&] {
      return group->exchange(tester.outgoing(), (own + distance) % ranks, tester.incoming(), from);
    });
  }

  std::vector<float> sum = pattern_of(0);
  for (float& element : sum) element *= static_cast<float>(ranks);
  tester.put(tester.incoming(), pattern_of(0));
  tester.expect(text("the sum over all ranks, on rank {},", own), sum,
                [&] { return group->all_reduce({tester.incoming()}); });
}

}  // namespace plait
