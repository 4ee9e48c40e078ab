// Preloaded into `plait`, this makes one of its file operations go wrong. The environment says
// which:
//
//   FAULT_ACTION  kill: the process dies before the operation; full: the disk is full from then on;
//                 linger: from then on a rename returns a second late
//   FAULT_CALLS   the operations that count, such as "write rename"
//   FAULT_PATH    what their paths must contain
//   FAULT_AT      which of them, from 1; a run of like operations on one file counts as two at most
//   FAULT_RANK    optionally, the only MPI or NCCL rank that is affected
#include <dlfcn.h>
#include <sys/types.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <string>
#include <thread>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Returns true if the operation is to fail.
bool strikes(const std::string& call, const std::string& path) {
  const std::string rank = variable("FAULT_RANK");
  if (variable("FAULT_CALLS").find(call) == std::string::npos ||
      path.find(variable("FAULT_PATH")) == std::string::npos ||
      (!rank.empty() && rank != variable("OMPI_COMM_WORLD_RANK") && rank != variable("RANK"))) {
    return false;
  }

  static std::mutex mutex;
  static std::string previous;
  static int repeats = 0;
  static int count = 0;
  const std::scoped_lock lock(mutex);
  repeats = previous == call + path ? repeats + 1 : 0;
  previous = call + path;
  if (repeats < 2) ++count;

  if (count < std::stoi(variable("FAULT_AT"))) return false;
  if (variable("FAULT_ACTION") == "kill") std::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

template <typename Result, typename... Args>
Result pass_on(const char* name, Args... args) {
  return reinterpret_cast<Result (*)(Args...)>(dlsym(RTLD_NEXT, name))(args...);
}

}  // namespace

// Each has a name of its own in C++, so that it need not repeat the C library's declaration.
ssize_t faulty_pwrite(int descriptor, const void* bytes, size_t count, off_t at) asm("pwrite");
int faulty_fsync(int descriptor) asm("fsync");
int faulty_close(int descriptor) asm("close");
int faulty_rename(const char* from, const char* to) asm("rename");
int faulty_unlinkat(int folder, const char* name, int flags) asm("unlinkat");

ssize_t faulty_pwrite(int descriptor, const void* bytes, size_t count, off_t at) {
  if (strikes("write", path_of(descriptor))) return -1;
  return pass_on<ssize_t>("pwrite", descriptor, bytes, count, at);
}

int faulty_fsync(int descriptor) {
  return strikes("fsync", path_of(descriptor)) ? -1 : pass_on<int>("fsync", descriptor);
}

int faulty_close(int descriptor) {
  const std::string path = path_of(descriptor);
  const int result = pass_on<int>("close", descriptor);
  return strikes("close", path) ? -1 : result;
}

int faulty_rename(const char* from, const char* to) {
  const bool is_struck = strikes("rename", from);
  if (is_struck && variable("FAULT_ACTION") != "linger") return -1;
  const int result = pass_on<int>("rename", from, to);
  if (is_struck) std::this_thread::sleep_for(std::chrono::seconds(1));
  return result;
}

int faulty_unlinkat(int folder, const char* name, int flags) {
  return strikes("delete", path_of(folder)) ? -1 : pass_on<int>("unlinkat", folder, name, flags);
}
