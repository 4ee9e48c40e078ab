// How ranks that are threads of one process find each other and hand over their messages.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "comm/group.h"

namespace plait {

struct Meeting;  // the members of one group

// What all the threads share. `mutex` guards this and every Meeting.
struct ThreadWorld {
  explicit ThreadWorld(const HostNames& names)
      : hosts(names), wakeups(names.size()), ended(names.size()) {}

  void wake_all() {
    for (std::condition_variable& wakeup : wakeups) wakeup.notify_all();
  }

  const HostNames hosts;
  std::mutex mutex;
  std::vector<std::condition_variable> wakeups;  // for each rank
  std::vector<bool> ended;                       // likewise
  std::string failure;                           // why the job is ending, if it is

  // By the group's ranks, and by how many groups of the same ranks came before it.
  std::map<std::pair<std::vector<int>, int>, std::shared_ptr<Meeting>> meetings;
};

// Rank `rank`'s side of the group that `ranks` form after `earlier` others.
std::unique_ptr<Group> join_meeting(ThreadWorld& world, const Device& device,
                                    const std::vector<int>& ranks, int rank, int earlier);

}  // namespace plait
