// The offload file keeps its contents through a disk's small faults, and names the large ones.
#include "runtime/offload_store.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cerrno>
#include <deque>

#include "compile/memory.h"
#include "io/scratch.h"
#include "kernels/device.h"
#include "support/messages.h"

namespace plait {
namespace {

constexpr Bytes size = 5 * home_alignment;

// Gives each request in turn one of `faults`: an error's number, negated, or the most bytes to
// move.
class FaultyQueue final : public DiskQueue {
 public:
  FaultyQueue(std::unique_ptr<DiskQueue> real, std::deque<std::int64_t> faults)
      : real_(std::move(real)), faults_(std::move(faults)) {}

  Outcome submit(const DiskRequest& request) override {
    if (faults_.empty()) return real_->submit(request);
    const std::int64_t fault = faults_.front();
    faults_.pop_front();
    if (fault <= 0) return [fault] { return fault; };

    DiskRequest shorter = request;
    shorter.bytes = request.bytes.first(std::min<std::size_t>(fault, request.bytes.size()));
    return real_->submit(shorter);
  }

 private:
  std::unique_ptr<DiskQueue> real_;
  std::deque<std::int64_t> faults_;
};

class OffloadFile : public ScratchTest,
                    public testing::WithParamInterface<std::unique_ptr<DiskQueue> (*)()> {
 protected:
  void SetUp() override {
    if (!GetParam()()) GTEST_SKIP() << "this build or kernel has no io_uring";
    for (Bytes i = 0; i < size; ++i) written[i] = static_cast<std::byte>(i % 251);
  }

  std::unique_ptr<OffloadStore> open(std::deque<std::int64_t> faults = {}) {
    return open_disk_store(folder, 2 * size,
                           std::make_unique<FaultyQueue>(GetParam()(), std::move(faults)));
  }

  bool round_trips(OffloadStore& store) {
    store.write(home_alignment, written)();
    store.read(home_alignment, read)();
    return std::ranges::equal(read, written);
  }

  Memory memory = open_device({})->allocate_pinned(2 * size);
  std::span<std::byte> written{memory.get(), size};
  std::span<std::byte> read{memory.get() + size, size};
};

TEST_P(OffloadFile, StartsAsZeros) {
  open()->read(size, written)();
  EXPECT_EQ(std::ranges::count(written, std::byte{0}), size);
}

TEST_P(OffloadFile, GoesOnAfterShortAndInterruptedTransfers) {
  EXPECT_TRUE(round_trips(*open({4096, -EINTR, 8192, -EAGAIN, size, 4096, -EINTR})));
}

TEST_P(OffloadFile, GoesThroughThePageCacheWhenTheRestIsUnaligned) {
  EXPECT_TRUE(round_trips(*open({1001, 1001, 7, size, 333})));
}

TEST_P(OffloadFile, NamesTheFolderAndTheCauseOfAFailure) {
  for (const auto& [fault, cause] :
       {std::pair(-EIO, "Input/output error"), std::pair(-ENOSPC, "No space left"),
        std::pair(0, "ends too early")}) {
    const std::string message = message_of<RunError>([&] { round_trips(*open({4096, fault})); });
    EXPECT_TRUE(mentions(message, folder.string()));
    EXPECT_TRUE(mentions(message, cause));
  }
}

TEST_P(OffloadFile, SharesItsFolderAndOutlivesIt) {
  const auto first = open();
  const auto second = open();
  EXPECT_TRUE(list_folder(folder).empty());
  remove_tree(folder);

  EXPECT_TRUE(round_trips(*first));
  second->read(home_alignment, read)();
  EXPECT_EQ(std::ranges::count(read, std::byte{0}), size);
}

TEST_P(OffloadFile, ClearsWhatACrashLeftAndNothingElse) {
  write_text(folder / ".plait-offload-abc123", "");
  write_text(folder / "notes.txt", "mine");
  for (const Path& path : list_folder(folder)) {
    std::filesystem::last_write_time(path, std::chrono::file_clock::now() - std::chrono::hours(1));
  }
  open();
  EXPECT_EQ(list_folder(folder), std::vector{folder / "notes.txt"});
}

INSTANTIATE_TEST_SUITE_P(Queues, OffloadFile, testing::Values(open_uring_queue, open_thread_queue));

}  // namespace
}  // namespace plait
