#include "comm/meeting.h"

#include <algorithm>
#include <exception>
#include <list>

#include "base/error.h"

namespace plait {

struct Meeting {
  struct Seat {
    const Round* round = nullptr;  // the current one
    std::list<Message> sends;      // those of its messages that have not met their partners
    std::list<Message> receives;
    int borrowed = 0;  // how many of its buffers other members are copying
    bool left = false;

    [[nodiscard]] bool matched() const { return sends.empty() && receives.empty(); }

    [[nodiscard]] bool awaits(int peer) const {
      return std::ranges::count(sends, peer, &Message::peer) > 0 ||
             std::ranges::count(receives, peer, &Message::peer) > 0;
    }
  };

  std::vector<Seat> seats;
  std::string failure;
};

namespace {

using Seat = Meeting::Seat;

// Of the two members that a message joins, the later to arrive copies it. The earlier one sleeps
// through its round, so a round costs each member one wake-up at most.
class MeetingGroup final : public Group {
 public:
  MeetingGroup(ThreadWorld& world, const Device& device, const std::vector<int>& ranks, int rank,
               int earlier)
      : Group(device, ranks, rank, world.hosts), world_(world) {
    const std::scoped_lock lock(world_.mutex);
    std::shared_ptr<Meeting>& meeting = world_.meetings[{ranks, earlier}];
    if (!meeting) meeting = std::make_shared<Meeting>(std::vector<Seat>(ranks.size()));
    meeting_ = meeting;
  }

  void abandon() override {
    const std::scoped_lock lock(world_.mutex);
    abandoned_ = true;
    // If an error is on its way up, the others must not fail first and be taken for the cause.
    seat(member()).left = std::uncaught_exceptions() == 0;
    world_.wake_all();
  }

 private:
  struct Copy {
    Buffer from;
    Buffer to;
    int peer = no_peer;
  };

  Seat& seat(int member) { return meeting_->seats[member]; }

  void move(const Round& round) override {
    stream().synchronize();
    std::unique_lock lock(world_.mutex);
    Seat& own = seat(member());
    if (const std::string problem = find_problem(); !problem.empty()) fail("{}", problem);

    own.round = &round;
    own.sends.assign(round.sends.begin(), round.sends.end());
    own.receives.assign(round.receives.begin(), round.receives.end());
    perform(match(), lock);

    std::condition_variable& wakeup = world_.wakeups[rank_of(member())];
    wakeup.wait(lock, [&] { return own.matched() || !find_problem().empty(); });
    const std::string problem = own.matched() ? "" : find_problem();
    own.sends.clear();
    own.receives.clear();
    wakeup.wait(lock, [&] { return own.borrowed == 0; });

    if (!meeting_->failure.empty()) fail("{}", meeting_->failure);
    if (!problem.empty()) fail("{}", problem);
  }

  std::vector<Copy> match() {
    std::vector<Copy> copies;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == member() || seat(peer).matched()) continue;
      pair_up(member(), peer, copies);
      pair_up(peer, member(), copies);
      if (seat(member()).awaits(peer) && seat(peer).awaits(member())) {
        break_up(
            text("transfers do not match: rank {} is in {} and rank {} is in {}, and each "
                 "waits for the other",
                 rank_of(member()), seat(member()).round->transfer, rank_of(peer),
                 seat(peer).round->transfer));
      }
    }
    return copies;
  }

  void pair_up(int from, int to, std::vector<Copy>& copies) {
    Seat& sender = seat(from);
    Seat& receiver = seat(to);
    while (true) {
      const auto send = std::ranges::find(sender.sends, to, &Message::peer);
      const auto receive = std::ranges::find(receiver.receives, from, &Message::peer);
      if (send == sender.sends.end() || receive == receiver.receives.end()) return;

      const Copy copy = {
          .from = send->buffer, .to = receive->buffer, .peer = from == member() ? to : from};
      if (sender.round->transfer != receiver.round->transfer || copy.from.count != copy.to.count ||
          copy.from.dtype != copy.to.dtype) {
        break_up(text(
            "transfers do not match: rank {} sends {} {} in {}, but rank {} expects {} {} in {}",
            rank_of(from), copy.from.count, name_of(copy.from.dtype), sender.round->transfer,
            rank_of(to), copy.to.count, name_of(copy.to.dtype), receiver.round->transfer));
        return;
      }
      copies.push_back(copy);
      ++seat(copy.peer).borrowed;
      sender.sends.erase(send);
      receiver.receives.erase(receive);
    }
  }

  void perform(const std::vector<Copy>& copies, std::unique_lock<std::mutex>& lock) {
    if (copies.empty()) return;
    lock.unlock();
    std::string failure;
    try {
      for (const Copy& copy : copies) copy_buffer(stream(), copy.from, copy.to);
      stream().synchronize();
    } catch (const std::exception& error) {
      failure = text("a copy between ranks failed: {}", error.what());
    }
    lock.lock();

    if (!failure.empty()) break_up(failure);
    for (const Copy& copy : copies) {
      Seat& lender = seat(copy.peer);
      if (--lender.borrowed == 0 && lender.matched()) {
        world_.wakeups[rank_of(copy.peer)].notify_all();
      }
    }
  }

  void break_up(const std::string& failure) {
    if (meeting_->failure.empty()) meeting_->failure = failure;
    world_.wake_all();
  }

  // Why this member's round can never finish, or nothing.
  std::string find_problem() {
    if (!meeting_->failure.empty()) return meeting_->failure;
    if (!world_.failure.empty()) return world_.failure;
    if (abandoned_) return "a transfer was dropped, because its group was closed";
    for (int peer = 0; peer < size(); ++peer) {
      if ((seat(peer).left || world_.ended[rank_of(peer)]) && seat(member()).awaits(peer)) {
        return text("rank {} left its group without taking part in {}", rank_of(peer),
                    seat(member()).round->transfer);
      }
    }
    return {};
  }

  ThreadWorld& world_;
  std::shared_ptr<Meeting> meeting_;
  bool abandoned_ = false;
};

}  // namespace

std::unique_ptr<Group> join_meeting(ThreadWorld& world, const Device& device,
                                    const std::vector<int>& ranks, int rank, int earlier) {
  return std::make_unique<MeetingGroup>(world, device, ranks, rank, earlier);
}

}  // namespace plait
