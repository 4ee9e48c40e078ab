// Runs Plait's Python side, `python -m plait`, as a child process and with no shell.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"
#include "train/data/lines.h"

namespace plait {

// The interpreter is PLAIT_PYTHON, or else the one that the build found, or else python3 on PATH.
// The child shares this process's stderr, and is killed if it is still running at destruction.
class PythonCall {
 public:
  explicit PythonCall(const std::vector<std::string>& arguments);
  PythonCall(const PythonCall&) = delete;
  PythonCall& operator=(const PythonCall&) = delete;
  ~PythonCall();

  // The next line that the child prints. Throws its refusal, or fails if it ends without a line.
  std::string_view next_line();

  // Gives the child a line on its stdin. If it has ended, `next_line` says so.
  void send(std::string line);

 private:
  int wait();

  std::string interpreter_;
  pid_t child_ = -1;
  int channel_ = -1;  // to its stdin, and from its stdout
  std::optional<LineReader> lines_;
};

// Gives the files to as few calls as their command lines allow. `read` takes the output for each
// file in turn, and hears its index.
void call_on_files(const std::vector<std::string>& arguments, std::span<const Path> files,
                   const std::function<void(std::size_t, PythonCall&)>& read);

}  // namespace plait
