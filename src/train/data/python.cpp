#include "train/data/python.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/process.h"
#include "base/strings.h"
#include "io/file.h"

namespace plait {
namespace {

constexpr std::string_view refusal_mark = "refused: ";  // as in python/plait/__main__.py

std::string find_interpreter() {
  if (const auto chosen = environment_variable("PLAIT_PYTHON")) return *chosen;
  return ::access(PLAIT_BUILD_PYTHON, X_OK) == 0 ? PLAIT_BUILD_PYTHON : "python3";
}

// The folder with this program's own Python package. A wheel's is on the interpreter's path
// already.
std::vector<std::string> own_packages() {
  std::error_code ignored;
  const Path above = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  if (std::filesystem::exists(above / "__main__.py", ignored)) return {};

  const Path installed = above / "share/plait/python";
  return {std::filesystem::exists(installed, ignored) ? installed.string() : PLAIT_PYTHON_PACKAGES};
}

std::vector<std::string> child_environment() {
  constexpr std::string_view path_variable = "PYTHONPATH=";
  std::vector<std::string> search_path = own_packages();

  // The safe path keeps Python from importing what lies in the working folder, which may well be a
  // model's repository.
  std::vector<std::string> variables = {"PYTHONSAFEPATH=1"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (!variable.starts_with(path_variable)) {
      variables.emplace_back(variable);
    } else if (variable != path_variable) {
      search_path.emplace_back(variable.substr(path_variable.size()));
    }
  }
  variables.push_back(text("{}{}", path_variable, join(search_path, ":")));
  return variables;
}

// Returns 0 or an errno.
int spawn(std::vector<std::string> command, int channel, pid_t& child) {
  std::vector<std::string> environment = child_environment();

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
  const int error =
      ::posix_spawnp(&child, command.front().c_str(), &actions, nullptr,
                     null_terminated(command).data(), null_terminated(environment).data());
  ::posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

PythonCall::PythonCall(const std::vector<std::string>& arguments)
    : interpreter_(find_interpreter()) {
  std::vector<std::string> command = {interpreter_, "-m", "plait"};
  command.insert(command.end(), arguments.begin(), arguments.end());

  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) < 0)
    fail("cannot open a pipe to Python: {}", last_error());
  const int error = spawn(std::move(command), ends[1], child_);
  ::close(ends[1]);
  if (error != 0) {
    ::close(ends[0]);
    refuse(
        "cannot run {}: {}; text, Hub names and old checkpoints need Python, so set PLAIT_PYTHON "
        "to one that "
        "has transformers",
        interpreter_, std::generic_category().message(error));
  }

  channel_ = ends[0];
  lines_.emplace(channel_, "Python's output");
}

PythonCall::~PythonCall() {
  if (child_ > 0) {
    ::kill(child_, SIGKILL);
    wait();
  }
  ::close(channel_);
}

int PythonCall::wait() {
  int status = 0;
  while (::waitpid(child_, &status, 0) < 0 && errno == EINTR) {
  }
  child_ = -1;
  return status;
}

std::string_view PythonCall::next_line() {
  const std::optional<std::string_view> line = lines_->next();
  if (!line) {
    const int status = wait();
    fail("`{} -m plait` stopped early {}; see its messages above, or set PLAIT_PYTHON to another",
         interpreter_,
         WIFSIGNALED(status) ? text("on signal {}", WTERMSIG(status))
                             : text("with status {}", WEXITSTATUS(status)));
  }
  if (line->starts_with(refusal_mark)) refuse("{}", line->substr(refusal_mark.size()));
  return *line;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the child.
void PythonCall::send(std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(channel_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

void call_on_files(const std::vector<std::string>& arguments, std::span<const Path> files,
                   const std::function<void(std::size_t, PythonCall&)>& read) {
  constexpr std::size_t files_per_call = 500;
  for (std::size_t first = 0; first < files.size(); first += files_per_call) {
    const auto some = files.subspan(first, std::min(files_per_call, files.size() - first));
    std::vector<std::string> command = arguments;
    command.emplace_back("--");
    command.insert(command.end(), some.begin(), some.end());

    PythonCall python(command);
    for (std::size_t index = first; index < first + some.size(); ++index) read(index, python);
  }
}

}  // namespace plait
