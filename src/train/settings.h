// The one table of settings, from which come the flags, the job file's keys, --help, the checks of
// each value, the resolved job.toml and the identity of a job.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "train/job.h"

namespace plait {

using Words = std::vector<std::string>;

struct Setting {
  std::string name;
  std::string help;
  std::string placeholder;  // empty for a switch
  bool is_list = false;
  bool quoted = false;  // a string in TOML

  std::string group;
  bool defines_job = false;  // a resumed run may not change it
  bool is_layout = false;    // it says how the job is spread over its devices' time and memory

  std::function<void(Job&, const Words&)> parse;
  std::function<void(Job&)> reset;
  std::function<Words(const Job&)> print;  // no words if it is left open
};

constexpr std::string_view sync_group =
    "Slow links, where fewer synchronizations change the result";

const std::vector<Setting>& settings();

// Null if there is none. These three take underscores for hyphens.
const Setting* setting_called(std::string_view name);

// The one of `names` to suggest for an unknown `name`.
std::string likely_meant(std::string_view name, const Words& names);

// Refuses an unknown name and suggests the nearest; there `prefix` goes before each name, and
// `what` says what was sought, such as "flag".
const Setting& find_setting(std::string_view name, std::string_view what, std::string_view prefix);

// `origin` is what a refusal calls the setting, such as "--lr".
void assign(Job& job, const Setting& setting, const Words& words, std::string_view origin);

// By the name of the setting.
using Flags = std::map<std::string, Words>;

// Flags win, also over the settings that follow from them: --epochs drops the job's `steps`.
Job with_flags(Job job, const Flags& flags);

// The flags for all that differs from the defaults.
Words flags_of(const Job& job);

// Without the layout that Plait has planned, if that was for another number of ranks.
Job for_ranks(Job job, int ranks);

Job without_layout(Job job);
Job without_sync(Job job);

// Adds to `planned` what `asked` left open and other flags would change, such as the layout.
void note_planned(Job& resolved, const Job& asked);

}  // namespace plait
