#include <mpi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <numeric>
#include <thread>

#include "base/error.h"
#include "comm/background.h"
#include "comm/mpi.h"
#include "comm/watchdog.h"

namespace plait {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Each group is a channel of its own on the world's communicator, told apart by its tag. Within a
// group, messages match by order alone.
constexpr int pulse_tag = 0;
constexpr int group_tags = 32'767;  // as many as every MPI has

constexpr Bytes longest_message = Bytes{1} << 30;  // MPI counts in `int`

// MPI moves data only while it is called, so a transfer must poll. These pauses keep that cheap.
class Backoff {
 public:
  explicit Backoff(RankActivity& activity) : activity_(activity) {}

  // A poll that took long was copying, even if it finished nothing.
  void pause(bool finished_some, Clock::duration poll_took) {
    const RankActivity::Phase phase = activity_.phase();
    const bool waiting = RankActivity::is_waiting(phase);
    if (finished_some || phase != phase_ || (waiting && poll_took > 30us)) since_ = Clock::now();
    phase_ = phase;

    const Clock::duration idle = Clock::now() - since_;
    if (!waiting) {
      activity_.nap(phase, std::clamp<Clock::duration>(idle / 2, 200us, 4ms));
    } else if (idle > 300us) {
      activity_.nap(phase, std::min<Clock::duration>(idle / 16, 500us));
    } else {
      std::this_thread::yield();
    }
  }

 private:
  RankActivity& activity_;
  RankActivity::Phase phase_ = 0;
  Clock::time_point since_ = Clock::now();
};

// The one door to MPI for all of a rank's threads. No call that passes it may block.
class Session {
 public:
  // Returns false if this call has failed, or an earlier one.
  bool try_call(const std::function<int()>& mpi) {
    const std::scoped_lock lock(mutex_);
    if (!failure_.empty()) return false;
    if (const int code = mpi(); code != MPI_SUCCESS) failure_ = describe(code);
    return failure_.empty();
  }

  void call(const std::function<int()>& mpi) {
    if (!try_call(mpi)) fail("{}", failure_);  // which never changes once it is set
  }

  // MPI cannot take a send back, but it touches no buffer unless it is called. So after this,
  // nobody calls it again.
  [[noreturn]] void close(const std::string& failure) {
    const std::scoped_lock lock(mutex_);
    if (failure_.empty()) failure_ = failure;
    fail("{}", failure_);
  }

  [[nodiscard]] bool closed() {
    const std::scoped_lock lock(mutex_);
    return !failure_.empty();
  }

  // Returns each request's status.
  std::vector<MPI_Status> complete(std::vector<MPI_Request>& requests,
                                   const std::atomic<bool>& abandoned = false) {
    const auto count = static_cast<int>(requests.size());
    std::vector<MPI_Status> statuses(count);
    std::vector<MPI_Status> news(count);
    std::vector<int> indices(count);

    Backoff backoff(*activity);
    for (int left = count; left > 0;) {
      int finished = 0;
      const Clock::time_point start = Clock::now();
      call([&] {
        const int code =
            MPI_Testsome(count, requests.data(), &finished, indices.data(), news.data());
        for (int i = 0; i < finished; ++i) {
          if (code == MPI_ERR_IN_STATUS && news[i].MPI_ERROR != MPI_SUCCESS) {
            return news[i].MPI_ERROR;
          }
          statuses[indices[i]] = news[i];
        }
        return code;
      });

      if (finished > 0) activity->count_delivery();
      left -= finished;
      if (left == 0) break;
      if (abandoned) close("a transfer was dropped, because its group was closed");
      backoff.pause(finished > 0, Clock::now() - start);
    }
    return statuses;
  }

  const std::shared_ptr<RankActivity> activity = std::make_shared<RankActivity>();
  MPI_Comm world = MPI_COMM_WORLD;  // until the ranks are renumbered

 private:
  static std::string describe(int code) {
    if (code == MPI_ERR_TRUNCATE) return "transfers do not match: more arrived than was expected";
    std::array<char, MPI_MAX_ERROR_STRING> words{};
    int length = 0;
    MPI_Error_string(code, words.data(), &length);
    return text("MPI failed: {}; check the other ranks and the network", words.data());
  }

  std::mutex mutex_;
  std::string failure_;
};

// Cuts long messages into pieces that MPI can count.
std::vector<Message> cut(const std::vector<Message>& messages) {
  std::vector<Message> pieces;
  for (Message rest : messages) {
    const std::int64_t longest = longest_message / size_of(rest.buffer.dtype);
    while (rest.buffer.count > longest) {
      pieces.emplace_back(rest).buffer.count = longest;
      rest.buffer.data += longest_message;
      rest.buffer.count -= longest;
    }
    pieces.push_back(rest);
  }
  return pieces;
}

class MpiGroup final : public Group {
 public:
  // `formed` counts the groups that this rank has shared with each other one. Both count alike, so
  // they agree on a tag without a word.
  MpiGroup(Session& session, const Device& device, const std::vector<int>& ranks, int rank,
           const HostNames& hosts, std::vector<int>& formed)
      : Group(device, ranks, rank, hosts), session_(session) {
    for (const int peer : ranks) tags_.push_back(1 + (formed[peer]++ % group_tags));
  }

  void abandon() override { abandoned_ = true; }

 private:
  void move(const Round& round) override {
    const std::vector<Message> receives = cut(round.receives);
    std::vector<MPI_Request> requests;
    const auto post = [&](auto start, const Message& message) {
      session_.call([&] {
        return start(message.buffer.data, static_cast<int>(message.buffer.bytes()), MPI_BYTE,
                     rank_of(message.peer), tags_[message.peer], session_.world,
                     &requests.emplace_back());
      });
    };
    for (const Message& message : receives) post(MPI_Irecv, message);
    for (const Message& message : cut(round.sends)) post(MPI_Isend, message);

    const std::vector<MPI_Status> statuses = session_.complete(requests, abandoned_);
    for (std::size_t i = 0; i < receives.size(); ++i) {
      int bytes = 0;
      session_.call([&] { return MPI_Get_count(&statuses[i], MPI_BYTE, &bytes); });
      if (bytes == receives[i].buffer.bytes()) continue;
      session_.close(text("transfers do not match: rank {} sent {} bytes, but {} expects {}",
                          rank_of(receives[i].peer), bytes, round.transfer,
                          receives[i].buffer.bytes()));
    }
  }

  Session& session_;
  std::vector<int> tags_;  // for each member
  std::atomic<bool> abandoned_ = false;
};

// Pulses stop quietly after a failure, because the rank's own thread is about to report the cause.
class Pulses {
 public:
  explicit Pulses(Session& session) : session_(session) {}

  void send(const Pulse& pulse, int to) {
    Sending& sending = sendings_.emplace_back(pulse);
    session_.try_call([&] {
      return MPI_Isend(sending.pulse.data(), static_cast<int>(pulse.size()), MPI_BYTE, to,
                       pulse_tag, session_.world, &sending.request);
    });
  }

  void forget_those_sent() {
    sendings_.remove_if([&](Sending& sending) {
      int done = 0;
      session_.try_call([&] { return MPI_Test(&sending.request, &done, MPI_STATUS_IGNORE); });
      return done != 0;
    });
  }

  std::optional<Pulse> receive(int from) {
    std::optional<Pulse> latest;
    // A probe looks before it lets messages in, so only a second miss means that there is none.
    for (int misses = 0; misses < 2;) {
      int arrived = 0;
      session_.try_call([&] {
        MPI_Status status{};
        const int code = MPI_Iprobe(from, pulse_tag, session_.world, &arrived, &status);
        if (arrived == 0) return code;

        int bytes = 0;
        MPI_Get_count(&status, MPI_BYTE, &bytes);
        return MPI_Recv(latest.emplace(bytes, '\0').data(), bytes, MPI_BYTE, from, pulse_tag,
                        session_.world, MPI_STATUS_IGNORE);
      });
      if (arrived == 0) ++misses;
    }
    return latest;
  }

 private:
  struct Sending {
    Pulse pulse;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  Session& session_;
  std::list<Sending> sendings_;  // a list, since MPI holds on to their addresses
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(Device& device, const Timeout& timeout) : device_(device), timeout_(timeout) {
    const std::jthread alarm = start_stage_alarm(timeout, "connect");
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    if (level < MPI_THREAD_SERIALIZED) {
      refuse("this MPI cannot be called from several threads; use another, or --transport threads");
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    formed_.resize(size_);
    renumber();

    const PulseLine line = {.send = [this](const Pulse& pulse) { send_pulse(pulse); },
                            .receive = [this](int from) { return pulses_.receive(from); }};
    watchdog_ = start_watchdog(rank_, hosts_, *session_.activity, line, timeout);
  }

  ~MpiTransport() override {
    watchdog_ = {};
    if (std::uncaught_exceptions() > 0 || session_.closed()) return;
    const std::jthread alarm = start_stage_alarm(timeout_, "finish together");
    MPI_Finalize();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  std::unique_ptr<Communicator> group(const std::vector<int>& ranks) override {
    return on_worker_thread(
        std::make_unique<MpiGroup>(session_, device_, ranks, rank_, hosts_, formed_), device_,
        session_.activity);
  }

  std::vector<std::string> share(const std::string& message) override {
    if (std::ssize(message) > longest_message / size_) {
      fail("a message of {} bytes is too long to share among {} ranks", message.size(), size_);
    }
    const RankActivity::Waiting waiting(*session_.activity);
    std::vector<MPI_Request> request(1);

    const auto length = static_cast<int>(message.size());
    std::vector<int> lengths(size_);
    session_.call([&] {
      return MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, session_.world,
                            request.data());
    });
    session_.complete(request);

    std::vector<int> offsets(size_);
    std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
    std::string all(offsets.back() + lengths.back(), '\0');
    session_.call([&] {
      return MPI_Iallgatherv(message.data(), length, MPI_CHAR, all.data(), lengths.data(),
                             offsets.data(), MPI_CHAR, session_.world, request.data());
    });
    session_.complete(request);

    std::vector<std::string> messages(size_);
    for (int i = 0; i < size_; ++i) messages[i] = all.substr(offsets[i], lengths[i]);
    return messages;
  }

 private:
  void renumber() {
    const Renumbering renumbered = group_by_host(share(host_name()), rank_);
    rank_ = renumbered.rank;
    hosts_ = renumbered.hosts;
    if (hosts_.front() == hosts_.back()) return;
    // This call blocks, which it may while there is no other thread.
    session_.call([&] { return MPI_Comm_split(MPI_COMM_WORLD, 0, rank_, &session_.world); });
  }

  void send_pulse(const Pulse& pulse) {
    if (rank_ != 0) pulses_.send(pulse, 0);
    for (int to = 1; rank_ == 0 && to < size_; ++to) pulses_.send(pulse, to);
    pulses_.forget_those_sent();
  }

  Device& device_;
  Timeout timeout_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<int> formed_;
  HostNames hosts_;
  Session session_;
  Pulses pulses_{session_};
  std::jthread watchdog_;
};

}  // namespace

std::unique_ptr<Transport> open_mpi_transport(Device& device, const Timeout& timeout) {
  return std::make_unique<MpiTransport>(device, timeout);
}

}  // namespace plait
