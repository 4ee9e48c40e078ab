// The commands of `plait`: what each takes, and what it calls.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "train/settings.h"

namespace plait {

struct Arguments {
  std::string path;  // the one argument that is not a flag; empty if there is none
  Flags flags;
  Flags own_flags;  // with every value that was given, and none for a switch
  Words words;      // all of the command line after the program's name

  [[nodiscard]] bool has(const std::string& flag) const { return own_flags.contains(flag); }
  [[nodiscard]] Words own(const std::string& flag) const {
    return has(flag) ? own_flags.at(flag) : Words{};
  }
};

// A flag that belongs to one command, and so is no setting of a job.
struct OwnFlag {
  std::string name;
  std::string help;
  std::string placeholder;  // empty for a switch
};

struct Subcommand {
  std::string name;
  std::string summary;
  std::string path_name;
  std::string path_help;

  // The settings that it takes, each with its help or, if that is empty, the table's. Empty for
  // all.
  std::map<std::string, std::string> flags;
  std::vector<OwnFlag> own_flags;

  std::string examples;
  int (*run)(const Arguments&) = nullptr;  // returns the exit status
};

// The settings of every command that uses a model without training it, and `more`.
std::map<std::string, std::string> flags_for_inference(std::map<std::string, std::string> more);

std::vector<Subcommand> commands();

}  // namespace plait
