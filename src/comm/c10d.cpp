#include "comm/c10d.h"

#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>

#include "base/error.h"
#include "comm/background.h"
#include "comm/c10d_store.h"
#include "comm/watchdog.h"
#include "kernels/aten/scalar_type.h"

namespace plait {
namespace {

using BackendPointer = c10::intrusive_ptr<c10d::Backend>;
using WorkPointer = c10::intrusive_ptr<c10d::Work>;

bool is_even(std::span<const std::int64_t> counts) {
  return counts.front() > 0 && std::ranges::count(counts, counts.front()) == std::ssize(counts);
}

// The back ends of all of a rank's groups. NCCL may make the end of one wait for its other members,
// and for the whole GPU, on which another group's transfer may never finish. So they end on threads
// of their own, which a rank leaves behind if they take long.
class OpenBackends {
 public:
  BackendPointer add(BackendPointer backend) {
    const std::scoped_lock lock(in_use_);
    is_patient_ = true;
    return open_.emplace_back(std::move(backend));
  }

  // Lets the transfers in flight finish.
  void shut_down(const BackendPointer& backend) {
    const std::scoped_lock lock(in_use_);
    if (std::erase(open_, backend) > 0) end({backend}, &c10d::Backend::shutdown);
  }

  void abort_all() {
    const std::scoped_lock lock(in_use_);
    end(std::exchange(open_, {}), &c10d::Backend::abort);
  }

  // For those that were left behind, since the process should not end while they are in NCCL.
  void await_ends() {
    const std::scoped_lock lock(in_use_);
    await_ends_for(std::chrono::minutes(1));
  }

 private:
  void end(const std::vector<BackendPointer>& backends, void (c10d::Backend::*how)()) {
    for (const BackendPointer& backend : backends) {
      std::packaged_task<void()> task(
          [how, own = backend]() mutable { (std::exchange(own, {}).get()->*how)(); });
      ends_.push_back(task.get_future());
      std::thread(std::move(task)).detach();
    }
    if (is_patient_) await_ends_for(std::chrono::seconds(5));
    is_patient_ = ends_.empty();
  }

  void await_ends_for(std::chrono::seconds limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    std::erase_if(ends_, [&](const std::future<void>& each) {
      return each.wait_until(deadline) == std::future_status::ready;
    });
  }

  std::mutex in_use_;
  std::vector<BackendPointer> open_;
  std::vector<std::future<void>> ends_;  // under way
  bool is_patient_ = true;               // no end has been slow since a group last formed
};

// Uses the back end's own collectives where they give the promised result, and Group's otherwise.
class BackendGroup final : public Group {
 public:
  BackendGroup(const Device& device, const std::vector<int>& ranks, StorePointer store,
               const C10dOptions& options, const HostNames& hosts,
               std::shared_ptr<OpenBackends> all)
      : Group(device, ranks, options.rank, hosts),
        stream_(options.stream_of(stream())),
        all_(std::move(all)),
        backend_(all_->add(options.open_backend(std::move(store), ranks, member()))) {}

  ~BackendGroup() override {
    try {
      if (std::uncaught_exceptions() > 0) all_->abort_all();
      all_->shut_down(backend_);
      stream().synchronize();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // After a fault a GPU fails every call. The first of them has said why.
    }
  }

  void all_reduce(std::span<const Buffer> buffers) override {
    std::vector<at::Tensor> tensors;
    for (const Buffer& buffer : buffers) {
      if (!rounds_once(buffer.dtype) || buffer.dtype != buffers.front().dtype) {
        Group::all_reduce(buffers);
        return;
      }
      if (buffer.count > 0) tensors.push_back(view(buffer));
    }
    if (!tensors.empty())
      run("an all-reduce", [&] { join(backend_->allreduce_coalesced(tensors)); });
  }

  void all_gather(Buffer part, Buffer whole, std::span<const std::int64_t> counts) override {
    if (!is_even(counts)) {
      Group::all_gather(part, whole, counts);
      return;
    }
    at::Tensor input = view(part);
    at::Tensor output = view(whole);
    run("an all-gather", [&] { join(backend_->_allgather_base(output, input)); });
  }

  void reduce_scatter(Buffer whole, Buffer part, std::span<const std::int64_t> counts) override {
    if (!is_even(counts) || !rounds_once(whole.dtype)) {
      Group::reduce_scatter(whole, part, counts);
      return;
    }
    at::Tensor input = view(whole);
    at::Tensor output = view(part);
    run("a reduce-scatter", [&] { join(backend_->_reduce_scatter_base(output, input)); });
  }

  void abandon() override { backend_->abort(); }

 private:
  // A back end adds in the buffer's own type, and rounds after each addition.
  [[nodiscard]] bool rounds_once(DType dtype) const { return dtype == DType::fp32 || size() <= 2; }

  void move(const Round& round) override {
    run(round.transfer, [&] {
      // NCCL would deadlock on a send and a receive that are not launched as one.
      const bool as_one = backend_->supportsCoalescing();
      std::vector<WorkPointer> works;
      const auto post = [&](auto start, const Message& message) {
        if (message.buffer.count == 0) return;
        std::vector<at::Tensor> tensor = {view(message.buffer)};
        works.push_back((backend_.get()->*start)(tensor, message.peer, /*tag=*/0));
      };

      if (as_one) backend_->startCoalescing();
      for (const Message& message : round.receives) post(&c10d::Backend::recv, message);
      for (const Message& message : round.sends) post(&c10d::Backend::send, message);
      if (as_one) works = {backend_->endCoalescing()};
      std::ranges::for_each(works, join);
    });
  }

  // On a GPU this holds back the current stream, not the thread. An empty batch gives no Work.
  static void join(const WorkPointer& work) {
    if (work) work->wait();
  }

  // A back end orders its work after that of the current stream.
  void run(std::string_view transfer, const std::function<void()>& calls) {
    stream().flush();
    const c10::StreamGuard current(stream_);
    explained(transfer, calls);
  }

  [[nodiscard]] at::Tensor view(Buffer buffer) const {
    return at::for_blob(buffer.data, {buffer.count})
        .options(at::dtype(scalar_type(buffer.dtype)).device(stream_.device()))
        .target_device(stream_.device())
        .make_tensor();
  }

  c10::Stream stream_;
  std::shared_ptr<OpenBackends> all_;
  BackendPointer backend_;
};

class C10dTransport final : public Transport {
 public:
  C10dTransport(Device& device, C10dOptions options)
      : device_(device), options_(std::move(options)) {
    const StorePointer entrance = connect("entrance");
    const std::jthread alarm = start_stage_alarm(options_.timeout, "connect");
    options_.store.prefix += text("/attempt {}", agree_on_attempt(*entrance, rank(), size()));
    store_ = connect("share");

    // Connecting may take seconds, which after the meeting would count as silence.
    const StorePointer pulses = connect("pulse");
    hosts_ = share(options_.host);
    if (options_.groups_by_host) {
      const Renumbering renumbered = group_by_host(hosts_, options_.rank);
      options_.rank = renumbered.rank;
      hosts_ = renumbered.hosts;
    }
    watchdog_ =
        start_watchdog(rank(), hosts_, *activity_, pulse_line(pulses, rank()), options_.timeout);
  }

  // Rank 0 leaves last, because the store may live in its process.
  ~C10dTransport() override {
    watchdog_ = {};
    if (std::uncaught_exceptions() > 0) return;
    backends_->await_ends();
    const std::jthread alarm = start_stage_alarm(options_.timeout, "finish together");
    if (store_->add("leaving", 1) == size()) store_->set("left", std::string("all"));
    if (rank() == 0) store_->wait({"left"});
  }

  [[nodiscard]] int rank() const override { return options_.rank; }
  [[nodiscard]] int size() const override { return options_.ranks; }

  std::unique_ptr<Communicator> group(const std::vector<int>& ranks) override {
    const RankActivity::Waiting waiting(*activity_);
    std::string name = text("group {} of", formed_[ranks]++);
    for (const int member : ranks) name += text(" {}", member);

    auto group = explained("forming a group", [&] {
      return std::make_unique<BackendGroup>(device_, ranks, connect(name), options_, hosts_,
                                            backends_);
    });
    if (device_.kind() == DeviceKind::cpu) {
      return on_worker_thread(std::move(group), device_, activity_);
    }
    return on_side_stream(std::move(group), device_, activity_);
  }

  std::vector<std::string> share(const std::string& message) override {
    const RankActivity::Waiting waiting(*activity_);
    const std::int64_t round = shares_++;
    std::vector<std::string> keys(size());
    for (int i = 0; i < size(); ++i) keys[i] = text("{}/{}", round, i);

    return explained("sharing a message", [&] {
      store_->set(keys[rank()], message);
      std::vector<std::string> messages;
      for (const auto& bytes : store_->multiGet(keys)) {
        messages.emplace_back(bytes.begin(), bytes.end());
      }
      // All ranks have come this far, so all have read the round before.
      if (round > 0) store_->deleteKey(text("{}/{}", round - 1, rank()));
      return messages;
    });
  }

 private:
  [[nodiscard]] StorePointer connect(const std::string& part) const {
    return connect_to_store(options_.store, part, options_.timeout);
  }

  Device& device_;
  C10dOptions options_;
  StorePointer store_;
  HostNames hosts_;
  std::int64_t shares_ = 0;
  std::map<std::vector<int>, int> formed_;
  std::shared_ptr<OpenBackends> backends_ = std::make_shared<OpenBackends>();
  std::shared_ptr<RankActivity> activity_ = std::make_shared<RankActivity>();
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Transport> open_c10d_transport(Device& device, C10dOptions options) {
  return std::make_unique<C10dTransport>(device, std::move(options));
}

}  // namespace plait
