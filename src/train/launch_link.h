// The local socket between Plait's launcher and each rank that it starts. Over it a rank gets the
// user's terminal and reports how it ended, and each side learns at once if the other dies.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "comm/descriptor.h"
#include "comm/whereabouts.h"

namespace plait {

// Holds the name of the launcher's socket.
constexpr const char* launcher_variable = "PLAIT_LAUNCHER";

struct Outcome {
  int status = 0;     // the job's exit status
  std::string cause;  // if that is not 0
};

// Prints the cause, if there is one, and returns the status.
int announce(const Outcome& outcome);

// The launcher's end of one link.
struct RankLink {
  Descriptor socket;  // closed once the rank's process has ended
  pid_t process = 0;
  std::optional<int> rank;
  std::optional<Outcome> outcome;
  bool told_to_stop = false;
  std::shared_ptr<const Whereabouts> whereabouts;  // in memory that both processes have

  // Takes in what the socket has ready.
  void read();
};

class LinkListener {
 public:
  LinkListener();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int socket() const { return socket_.get(); }

  // Takes a waiting connection. Nothing if it is another user's.
  [[nodiscard]] std::optional<RankLink> accept() const;

 private:
  Descriptor socket_;
  std::string name_;
};

// A rank's end. It makes the launcher's stdout and stderr this process's own, so that nothing
// buffers them, shows the launcher the calling thread's whereabouts, and ends this process if the
// launcher dies.
class LauncherLink {
 public:
  LauncherLink(const std::string& name, int rank);
  LauncherLink(const LauncherLink&) = delete;
  LauncherLink& operator=(const LauncherLink&) = delete;
  ~LauncherLink() = default;

  // Any thread may call this.
  void report(const Outcome& outcome) const;

 private:
  Descriptor socket_;
  int rank_;
  std::jthread lifeline_;
};

}  // namespace plait
