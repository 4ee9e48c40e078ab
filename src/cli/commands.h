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
  std::map<std::string, std::string> own_flags;  // "true" for a switch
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

  // The settings that it takes, each with its help. Empty for all, with the table's help.
  std::map<std::string, std::string> flags;
  std::vector<OwnFlag> own_flags;

  std::string examples;
  int (*run)(const Arguments&) = nullptr;  // returns the exit status
};

std::vector<Subcommand> commands();

}  // namespace plait
