// The `plait` command: chooses a command, and turns errors into one line and an exit status.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <new>
#include <thread>

#include "base/error.h"
#include "cli/arguments.h"
#include "cli/build_facts.h"
#include "cli/commands.h"
#include "cli/hang_up.h"
#include "comm/whereabouts.h"
#include "train/train.h"
#include "train/wording.h"

namespace plait {
namespace {

std::string overview() {
  std::string help =
      "Plait trains Hugging Face models on many devices.\n\n"
      "Usage: plait COMMAND [ARGUMENTS]\n"
      "       plait --version\n\n"
      "Commands:\n";
  for (const Subcommand& command : commands())
    help += text("  {:10}{}\n", command.name, command.summary);
  return help +
         "\nExample:\n"
         "  plait train --model openai-community/gpt2 --data book.txt --devices 2 --out run\n\n"
         "`plait COMMAND --help` lists a command's flags.\n";
}

Subcommand find_command(const std::string& name) {
  Words names;
  for (const Subcommand& command : commands()) {
    if (command.name == name) return command;
    names.push_back(command.name);
  }

  if (name.starts_with('-') || name.ends_with(".toml")) {
    refuse("a command must come first, as in `plait train {}`; see `plait --help`", name);
  }
  refuse("unknown command '{}'; did you mean `plait {}`? See `plait --help`", name,
         nearest(name, names));
}

int dispatch(const Words& words) {
  if (words.empty()) {
    std::cerr << overview();
    return 2;
  }

  const std::string& first = words.front();
  if (first == "--help" || first == "-h" || first == "help") {
    std::cout << overview();
    return 0;
  }
  if (first == "--version") {
    std::cout << describe_build();
    return 0;
  }
  if (first == rank_command && words.size() == 3) return join_as_rank(words[1], words[2]);

  const Subcommand command = find_command(first);
  const auto arguments = parse_arguments(command, {words.begin() + 1, words.end()});
  return arguments ? command.run(*arguments) : 0;
}

// A file or socket would take the number of a closed one, and get what is printed. Writing to a
// closed stdout must still fail.
void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0)
      ::open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

// ATen maps each large temporary afresh, and with small pages the faults can take half of an
// imported model's step. It reads this at its first allocation, and warns if the kernel lacks huge
// pages.
void give_aten_huge_pages() {
  if (::access("/sys/kernel/mm/transparent_hugepage", F_OK) == 0)
    ::setenv("THP_MEM_ALLOC_ENABLE", "1", /*replace=*/0);
}

void finish_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    fail("cannot write all of the output; if it goes to a full disk, free some space");
}

// In one write, so that the lines of several ranks do not mix.
int report(std::string_view message, int status) {
  std::cerr << text("plait: error: {}\n", message);
  return status;
}

}  // namespace
}  // namespace plait

int main(int count, char** words) {
  plait::restore_hang_up();
  plait::reserve_standard_streams();
  plait::give_aten_huge_pages();
  bool follows = false;
  try {
    follows = plait::launched_rank().value_or(plait::LaunchedRank{}).rank != 0;
    plait::require_same_libtorch();
    const int status = plait::dispatch({words + 1, words + count});
    plait::finish_output();
    return status;
  } catch (const plait::InputError& error) {
    // Rank 0 tends to meet the same bad input. It says so first, and its launcher ends the rest.
    if (!follows) return plait::report(error.what(), 2);
    std::this_thread::sleep_for(std::chrono::seconds(10));
    return plait::report(error.what() + plait::own_postmark(), 2);
  } catch (const std::bad_alloc&) {
    return plait::report("out of memory; lower --micro-batch or --seq, or add --tp or --pp", 1);
  } catch (const std::exception& error) {
    return plait::report(error.what(), 1);
  }
}
