// A job that misbehaves on request, for the launcher's tests:
//   launch_probe DEVICE TRANSPORT RANKS TIMEOUT SCENARIO [WORD...]
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "base/error.h"
#include "base/strings.h"
#include "comm/cases/cases.h"
#include "comm/hosts.h"
#include "comm/whereabouts.h"
#include "train/launch.h"
#include "train/launch_signals.h"

namespace plait {
namespace {

void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void compute_for(double seconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < end) usleep(10'000);
}

bool anyone_wants_to_stop(Transport& transport) {
  return std::ranges::count(transport.share(stop_requested() ? "stop" : ""), "stop") > 0;
}

// Rank 1, or a lone rank, is the odd one out, while a transfer is in flight.
void misbehave(const std::string& scenario, double timeout, Device& device, Transport& transport) {
  const bool odd = transport.rank() == std::min(1, transport.size() - 1);
  note_task("step 7");
  const Array array(device, std::vector<float>(scenario == "mismatch" && odd ? 9 : 100'003, 0));
  const auto group = transport.group(all_ranks(transport));
  const Wait first = group->all_reduce({array.buffer()});

  if (scenario == "refuse-all" || (scenario == "refuse" && odd)) refuse("the data is empty");
  if (scenario == "throw-all" || (scenario == "throw" && odd)) fail("the disk is full");
  if (scenario == "throw-aside" && odd) {
    std::thread([] { fail("NCCL has failed\nException raised from a library:\nframe #0"); }).join();
  }
  if (scenario == "exit" && odd) std::_Exit(0);
  if (scenario == "stall" && odd) pause();
  first();
  if (scenario == "busy" && odd) compute_for(2.5 * timeout);
  group->all_reduce({array.buffer()})();

  if (!scenario.starts_with("loop")) return;
  say(text("{} {}", transport.rank(), getpid()));
  while (scenario != "loop-until-asked" || !anyone_wants_to_stop(transport)) {
    usleep(20'000);
    group->all_reduce({array.buffer()})();
  }
}

void sum_over_hosts(Device& device, Transport& transport) {
  const Array array(device, std::vector<float>(2'000'000, 1));
  transport.group(all_ranks(transport))->all_reduce({array.buffer()})();
  if (std::ranges::count(array.values(), transport.size()) != 2'000'000) fail("the sum is wrong");

  const HostNames hosts = transport.share(host_name());
  if (transport.rank() == 0) say(join(hosts, " "));
}

int probe(const std::vector<std::string>& words) {
  const std::string& scenario = words.at(4);
  if (scenario == "place") {
    const std::optional<LaunchedRank> place = launched_rank();
    say(place ? text("{} of {}, {} of {} here", place->rank, place->ranks, place->rank_on_host,
                     place->ranks_on_host)
              : "none");
    return 0;
  }
  if (scenario == "early-stop" && launched_rank()) raise(SIGSTOP);
  if (scenario == "early" && launched_rank()) fail("before the launch");

  const std::map<std::string, TransportKind> transports = {{"threads", TransportKind::threads},
                                                           {"mpi", TransportKind::mpi},
                                                           {"nccl", TransportKind::nccl}};
  const LaunchOptions options = {
      .device = words[0] == "cpu" ? DeviceKind::cpu : DeviceKind::cuda,
      .transport = transports.at(words[1]),
      .ranks = std::stoi(words[2]),
      .timeout = std::stod(words[3]),
      .stops_gracefully = scenario.starts_with("loop-") || scenario == "stall",
      .arguments = words};

  return launch(options, [&](Device& device, Transport& transport) {
    if (scenario == "cases") {
      run_transport_cases(device, transport);
    } else if (scenario == "hosts") {
      sum_over_hosts(device, transport);
    } else {
      misbehave(scenario, options.timeout, device, transport);
    }

    if (transport.rank() != 0) return;
    std::string line = text("{} done", transport.size());
    for (std::size_t i = 5; i < words.size(); ++i) line += text(" [{}]", words[i]);
    if (std::getenv("PLAIT_TERMINAL") != nullptr && isatty(STDERR_FILENO) != 0) line += " on a tty";
    say(line);
  });
}

int report(const std::exception& error, int status) {
  std::fprintf(stderr, "plait: error: %s\n", error.what());
  return status;
}

}  // namespace
}  // namespace plait

int main(int count, char** words) {
  try {
    return plait::probe({words + 1, words + count});
  } catch (const plait::InputError& error) {
    return plait::report(error, 2);
  } catch (const std::exception& error) {
    return plait::report(error, 1);
  }
}
