#include "runtime/disk_queue.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <map>

#include "runtime/worker.h"

#ifdef PLAIT_WITH_URING
#include <liburing.h>
#endif

namespace plait {
namespace {

class ThreadQueue final : public DiskQueue {
 public:
  Outcome submit(const DiskRequest& request) override {
    const auto result = std::make_shared<std::int64_t>();
    const auto wait = workers_.at(submitted_++ % workers_.size()).add([=] {
      const auto& [kind, descriptor, offset, bytes] = request;
      *result = kind == DiskRequest::Kind::read
                    ? ::pread(descriptor, bytes.data(), bytes.size(), offset)
                    : ::pwrite(descriptor, bytes.data(), bytes.size(), offset);
      if (*result < 0) *result = -errno;
    });
    return [=] {
      wait();
      return *result;
    };
  }

 private:
  std::array<Worker, 4> workers_;
  std::size_t submitted_ = 0;
};

#ifdef PLAIT_WITH_URING
class UringQueue final : public DiskQueue {
 public:
  UringQueue() : is_open_(io_uring_queue_init(entries, &ring_, 0) == 0) {}

  ~UringQueue() override {
    while (in_flight_ > 0 && reap() == 0) {
    }
    if (is_open_) io_uring_queue_exit(&ring_);
  }

  // Plain reads and writes came with Linux 5.6, as did the probe.
  bool works() {
    io_uring_probe* const probe = is_open_ ? io_uring_get_probe_ring(&ring_) : nullptr;
    const bool can_write =
        probe != nullptr && io_uring_opcode_supported(probe, IORING_OP_WRITE) != 0;
    io_uring_free_probe(probe);
    return can_write;
  }

  Outcome submit(const DiskRequest& request) override {
    const auto& [kind, descriptor, offset, bytes] = request;
    io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
    if (entry == nullptr) return [] { return -EBUSY; };

    if (kind == DiskRequest::Kind::read) {
      io_uring_prep_read(entry, descriptor, bytes.data(), bytes.size(), offset);
    } else {
      io_uring_prep_write(entry, descriptor, bytes.data(), bytes.size(), offset);
    }
    io_uring_sqe_set_data64(entry, ++submitted_);
    ++in_flight_;
    io_uring_submit(&ring_);  // what this cannot submit, `reap` does

    return [this, ticket = submitted_]() -> std::int64_t {
      while (!results_.contains(ticket)) {
        if (const int error = reap(); error != 0) return error;
      }
      return results_.extract(ticket).mapped();
    };
  }

 private:
  static constexpr unsigned entries = 64;

  // Gives 0 unless the ring itself has failed.
  int reap() {
    const int status = io_uring_submit_and_wait(&ring_, 1);
    if (status < 0 && status != -EINTR && status != -EAGAIN) return status;
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; --in_flight_) {
      results_[io_uring_cqe_get_data64(done)] = done->res;
      io_uring_cqe_seen(&ring_, done);
    }
    return 0;
  }

  io_uring ring_{};
  bool is_open_;
  std::uint64_t submitted_ = 0;
  int in_flight_ = 0;
  std::map<std::uint64_t, int> results_;  // that nobody has asked for yet
};
#endif

}  // namespace

std::unique_ptr<DiskQueue> open_uring_queue() {
#ifdef PLAIT_WITH_URING
  if (auto queue = std::make_unique<UringQueue>(); queue->works()) return queue;
#endif
  return nullptr;
}

std::unique_ptr<DiskQueue> open_thread_queue() { return std::make_unique<ThreadQueue>(); }

}  // namespace plait
