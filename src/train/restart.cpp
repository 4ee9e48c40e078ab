#include "train/restart.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iostream>

#include "base/error.h"
#include "train/job_file.h"
#include "train/launch_gpus.h"
#include "train/launch_signals.h"
#include "train/placement.h"
#include "train/run_folder.h"
#include "train/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr int ticks_a_second = 10;

struct Ending {
  int wait_status = 0;
  bool was_asked_to_stop = false;

  // Bad input would only be met again.
  [[nodiscard]] bool is_failure() const {
    return WIFSIGNALED(wait_status) || WEXITSTATUS(wait_status) == 1;
  }
};

// Passes on the `signals`, which are blocked. Nothing inside a process notices that all of it is
// stopped, so that is timed here: in ticks, which stand still if this process is stopped as well.
Ending await_attempt(pid_t child, const sigset_t& signals, double timeout) {
  constexpr timespec tick = {.tv_nsec = 1'000'000'000 / ticks_a_second};
  Ending ending;
  std::optional<std::int64_t> ticks_stopped;
  while (true) {
    if (const int number = sigtimedwait(&signals, nullptr, &tick); number > 0) {
      ending.was_asked_to_stop = true;
      kill(child, number);
    }

    if (waitpid(child, &ending.wait_status, WNOHANG | WUNTRACED | WCONTINUED) == child) {
      if (WIFEXITED(ending.wait_status) || WIFSIGNALED(ending.wait_status)) return ending;
      ticks_stopped = WIFSTOPPED(ending.wait_status) ? std::optional(0) : std::nullopt;
    }
    if (ticks_stopped && ++*ticks_stopped > timeout * ticks_a_second) kill(child, SIGKILL);
  }
}

Job replanned_for(const Job& job, int devices) {
  Job open = without_layout(job);
  open.devices = devices;
  open.cluster.clear();
  if (std::ranges::count(job.planned, "threads") > 0) open.threads.reset();

  // These say what a device has, and not how the job is spread.
  open.memory = job.memory;
  if (job.offload > OffloadTo::none) open.offload = job.offload;
  open.offload_dir = job.offload_dir;
  return open;
}

// A CPU counts as gone if this process may use fewer cores than it could at first.
Job for_devices_left(Job job, int cores_at_first) {
  const Path resolved = RunPaths{job.out}.job();
  if (!std::filesystem::exists(resolved)) return job;

  const Job earlier = read_job_file(resolved);
  job.device = job.device.value_or(earlier.device.value_or(default_device()));
  const bool is_on_gpus = job.device == DeviceKind::cuda;
  const int left = is_on_gpus ? cuda_device_count() : usable_cores();
  const bool needs_one_each = is_on_gpus
                                  ? earlier.transport != TransportKind::threads && !may_share_gpus()
                                  : left < cores_at_first;
  const std::int64_t mesh =
      job.dp.value_or(1) * job.tp.value_or(1) * job.cp.value_or(1) * job.pp.value_or(1);
  const std::int64_t wanted =
      std::max({mesh, job.devices.value_or(1), earlier.devices.value_or(1)});
  if (!needs_one_each || left == 0 || wanted <= left) return job;

  job.islands = earlier.islands;  // which decides the result, and may have followed from --dp
  std::cerr << text("plait: planning again for the {} left\n", counted(left, "device"));
  return replanned_for(job, left);
}

}  // namespace

int run_with_restarts(const Job& job, const std::function<int(Job)>& run) {
  if (job.max_restarts == 0) return run(job);
  if (launched_rank()) {
    refuse(
        "--max-restarts cannot start another launcher's ranks again; leave it out, and have the "
        "launcher repeat the command, which resumes the run (torchrun --max-restarts, sbatch "
        "--requeue, or a loop around mpirun)");
  }
  if (job.no_save)
    refuse("--max-restarts resumes from checkpoints, and --no-save writes none; give one");

  const int cores = usable_cores();
  const pid_t parent = getpid();
  const sigset_t signals = stop_signal_set();
  sigset_t unblocked;
  sigprocmask(SIG_BLOCK, &signals, &unblocked);

  for (std::int64_t restarts = 0;; ++restarts) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child < 0) fail("cannot start a process: {}", last_error());
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != parent) _exit(1);
      sigprocmask(SIG_SETMASK, &unblocked, nullptr);
      return run(restarts == 0 ? job : for_devices_left(job, cores));
    }

    const Ending ending = await_attempt(child, signals, job.timeout);
    const int signal = WIFSIGNALED(ending.wait_status) ? WTERMSIG(ending.wait_status) : 0;
    if (ending.was_asked_to_stop || !ending.is_failure())
      return signal != 0 ? 128 + signal : WEXITSTATUS(ending.wait_status);

    if (signal != 0) {
      std::cerr << text("plait: error: the run was killed by signal {} ({})\n", signal,
                        strsignal(signal));
    }
    if (restarts == job.max_restarts) {
      std::cerr << text(
          "plait: giving up after {}; once the cause is mended, the same command resumes the run\n",
          counted(restarts, "restart"));
      return 1;
    }
    std::cerr << text("plait: restart {} of at most {}\n", restarts + 1, job.max_restarts);
  }
}

}  // namespace plait
