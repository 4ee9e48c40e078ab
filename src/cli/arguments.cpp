#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <span>

#include "base/error.h"
#include "train/job_file.h"
#include "train/wording.h"

namespace plait {
namespace {

bool takes(const Subcommand& command, const Setting& setting) {
  return command.flags.empty() || command.flags.contains(setting.name);
}

[[noreturn]] void refuse_unknown(const Subcommand& command, const std::string& name) {
  Words names;
  for (const OwnFlag& flag : command.own_flags) names.push_back(flag.name);
  for (const Setting& setting : settings()) {
    if (takes(command, setting)) names.push_back(setting.name);
  }
  refuse("unknown flag --{}; did you mean --{}? `plait {} --help` lists them all", name,
         likely_meant(name, names), command.name);
}

// Of --NAME or --NAME=VALUE. Empty for any other word.
std::string flag_in(const std::string& word) {
  return word.starts_with("--") ? word.substr(2, word.find('=') - 2) : "";
}

// A setting has its usual spelling, and no help here.
OwnFlag find_flag(const Subcommand& command, const std::string& name) {
  const auto own = std::ranges::find(command.own_flags, name, &OwnFlag::name);
  if (own != command.own_flags.end()) return *own;

  const Setting* setting = setting_called(name);
  if (setting == nullptr) refuse_unknown(command, name);
  if (!takes(command, *setting)) {
    refuse("`plait {0}` takes no --{1}; see `plait {0} --help`", command.name, setting->name);
  }
  return {.name = setting->name, .placeholder = setting->placeholder};
}

// CLI11 would only call an unknown flag unexpected, and would take its value for the job file. It
// would also take the next flag for a value that is missing.
void check_flags(const Subcommand& command, Words& words) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string name = flag_in(*word);
    if (name.empty() || name == "help") continue;

    const OwnFlag flag = find_flag(command, name);
    const std::string rest = word->substr(2 + name.size());
    if (rest == "=") refuse("--{} has no value after its =", flag.name);
    *word = text("--{}{}", flag.name, rest);
    if (!rest.empty() || flag.placeholder.empty() || word + 1 == words.end()) continue;

    // A value may begin with dashes, as "--- a title" does.
    const std::string next = flag_in(*++word);
    if (!next.empty() && !next.starts_with('-') && next.find_first_of(" \n") == std::string::npos)
      refuse("--{0} has no value; write --{0} {1}", flag.name, flag.placeholder);
  }
}

// CLI11 would end a list at a value such as -ve, and drop the brackets of [POS]. So values get a
// first letter that no argument can have. One that stands alone may still be a list, as [a,b] is.
constexpr char value_mark = '\0';

// A flag that lacks its second dash is a slip, and no value.
bool ends_list(const std::string& word) {
  return word.starts_with("--") || word == "-h" || setting_called(flag_in("-" + word)) != nullptr;
}

void mark_list_values(Words& words) {
  for (auto flag = words.begin(); flag != words.end() && *flag != "--"; ++flag) {
    const Setting* setting = setting_called(flag_in(*flag));
    if (setting == nullptr || !setting->is_list) continue;

    const std::span values(flag + 1, std::find_if(flag + 1, words.end(), ends_list));
    const std::size_t equals = flag->find('=');
    const bool holds_first = equals != std::string::npos;
    if (values.size() < (holds_first ? 1 : 2)) continue;
    if (holds_first) flag->insert(equals + 1, 1, value_mark);
    for (std::string& value : values) value.insert(0, 1, value_mark);
  }
}

std::string help_with_default(const Setting& setting) {
  const Words initial = setting.print(Job{});
  if (initial.empty() || setting.placeholder.empty()) return setting.help;
  return text("{} (default: {})", setting.help, join(initial, " "));
}

CLI::Option* add_flag(CLI::App& app, const Setting& setting, const std::string& help,
                      Flags& flags) {
  const std::string flag = "--" + setting.name;
  if (setting.placeholder.empty()) {
    return app.add_flag_function(
        flag, [&](std::int64_t on) { flags[setting.name] = {on > 0 ? "true" : "false"}; }, help);
  }

  const CLI::callback_t store = [&](const Words& words) {
    Words& stored = flags[setting.name];
    const bool adds_up = setting.name.ends_with("data") || setting.name == "cluster";
    if (!adds_up) stored.clear();
    for (const std::string& word : words)
      stored.push_back(word.substr(word.starts_with(value_mark) ? 1 : 0));
    return true;
  };
  CLI::Option* option = app.add_option(flag, store, help);
  if (setting.is_list) option->expected(1, -1)->allow_extra_args();
  return option->type_name(setting.placeholder)->trigger_on_parse();
}

void add_own_flag(CLI::App& app, const OwnFlag& flag, Arguments& arguments) {
  if (flag.placeholder.empty()) {
    app.add_flag_callback(
        "--" + flag.name, [&] { arguments.own_flags[flag.name] = {}; }, flag.help);
    return;
  }
  const auto store = [&](const std::string& value) {
    arguments.own_flags[flag.name].push_back(value);
  };
  app.add_option_function<std::string>("--" + flag.name, store, flag.help)
      ->type_name(flag.placeholder)
      ->trigger_on_parse();
}

bool is_other_than_a_job(const Path& file) {
  try {
    read_job_file(file);
    return false;
  } catch (const InputError&) {
    std::error_code ignored;
    return std::filesystem::exists(file, ignored);
  }
}

// A list takes all words up to the next flag, and so a job file that follows it.
void require_job_file_apart(const Subcommand& command, const Arguments& arguments) {
  if (command.path_name.empty() || !arguments.path.empty()) return;
  for (const auto& [name, words] : arguments.flags) {
    if (words.empty() || words.front().ends_with(".toml")) continue;
    if (name == "cluster" && !std::filesystem::exists(words.back())) continue;
    if (!words.back().ends_with(".toml") || is_other_than_a_job(words.back())) continue;
    refuse(
        "--{1} has taken {2} as one of its values; put a job file first, as in `plait {0} {2} "
        "--{1} ...`",
        command.name, name, words.back());
  }
}

}  // namespace

std::optional<Arguments> parse_arguments(const Subcommand& command, Words words) {
  Arguments arguments{.words = words};
  arguments.words.insert(arguments.words.begin(), command.name);
  CLI::App app(command.summary, "plait " + command.name);
  if (!command.path_name.empty())
    app.add_option(command.path_name, arguments.path, command.path_help)->type_name("");
  for (const OwnFlag& flag : command.own_flags) add_own_flag(app, flag, arguments);

  for (const Setting& setting : settings()) {
    if (command.flags.empty()) {
      add_flag(app, setting, help_with_default(setting), arguments.flags)->group(setting.group);
    } else if (command.flags.contains(setting.name)) {
      const std::string& help = command.flags.at(setting.name);
      add_flag(app, setting, help.empty() ? help_with_default(setting) : help, arguments.flags);
    }
  }

  check_flags(command, words);
  mark_list_values(words);
  std::ranges::reverse(words);  // as CLI11 wants them
  try {
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help() << '\n' << command.examples;
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    refuse("{}; see `plait {} --help`", error.what(), command.name);
  }
  require_job_file_apart(command, arguments);
  return arguments;
}

}  // namespace plait
