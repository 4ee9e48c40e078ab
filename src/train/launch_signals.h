// Some signals as a request to stop, which a job can honour between two steps.
#pragma once

#include <array>
#include <csignal>

namespace plait {

// Ctrl-C also ends a `tee` that reads the messages, and the next of those then brings SIGPIPE.
constexpr std::array stop_signals = {SIGTERM, SIGUSR1, SIGINT, SIGPIPE, SIGHUP};

// While one of these lives, the stop signals only make `stop_requested` true. A second Ctrl-C still
// ends the process. They may nest, and the outermost forgets earlier requests.
class StopListener {
 public:
  StopListener();
  StopListener(const StopListener&) = delete;
  StopListener& operator=(const StopListener&) = delete;
  ~StopListener();

 private:
  std::array<struct sigaction, stop_signals.size()> earlier_{};
};

// Whether a stop signal has reached this process, or Plait's launcher if that started it. Ranks
// hear of it at different moments, so they must agree before they act.
bool stop_requested();

// The first such signal, or 0 if there was none.
int stop_signal();

// The stop signals, in the form that masks take. SIGPIPE and SIGHUP are none if they are ignored,
// as under nohup.
sigset_t stop_signal_set();

}  // namespace plait
