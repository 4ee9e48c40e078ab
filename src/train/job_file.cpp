#include "train/job_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/process.h"
#include "base/strings.h"
#include "plan/section.h"
#include "train/data/sources.h"
#include "train/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

constexpr std::int64_t job_file_version = 1;

std::string word_of(const toml::node& node, std::string_view key) {
  if (const auto* word = node.as_string()) return word->get();
  if (const auto* whole = node.as_integer()) return text("{}", whole->get());
  if (const auto* real = node.as_floating_point()) return text("{}", real->get());
  if (const auto* on = node.as_boolean()) return text("{}", on->get());
  if (const auto* date = node.as_date()) {
    return text("{:04}-{:02}-{:02}", date->get().year, date->get().month, date->get().day);
  }
  refuse("{} must be a string, a number, true, false or a list of these", key);
}

Words words_of(const toml::node& node, std::string_view key) {
  if (!node.is_array()) return {word_of(node, key)};

  Words words;
  for (const toml::node& element : *node.as_array()) words.push_back(word_of(element, key));
  return words;
}

// Windows editors and PowerShell's > write UTF-16, with a byte order mark.
std::string as_utf8(const std::string& bytes, const Path& path) {
  const bool is_big_endian = bytes.starts_with("\xFE\xFF");
  if (!is_big_endian && !bytes.starts_with("\xFF\xFE")) return bytes;

  std::u16string units;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    units += static_cast<char16_t>(is_big_endian ? (first << 8) | second : (second << 8) | first);
  }
  try {
    return Path(units).string();  // the one conversion that the standard library still offers
  } catch (const std::filesystem::filesystem_error&) {
    refuse("{} is not valid UTF-16; save it as UTF-8", path.string());
  }
}

toml::table parse_toml(const Path& path) {
  std::string contents = as_utf8(read_text(path), path);
  if (contents.find('\n') == std::string::npos) std::ranges::replace(contents, '\r', '\n');

  try {
    return toml::parse(contents);
  } catch (const toml::parse_error& error) {
    refuse(
        "{}, line {}: this is not valid TOML ({}); write lines such as `lr = 1e-4` and "
        "`data = \"a.txt\"`",
        path.string(), error.source().begin.line, error.description());
  }
}

// Returns the name of the setting.
std::string read_entry(Job& job, std::string_view key, const toml::node& node) {
  if (node.is_table()) {
    refuse("a job file has no sections such as [{}]; put every key at the top level", key);
  }
  const Setting& setting = find_setting(in_lower_case(key), "key", "");
  assign(job, setting, words_of(node, key), key);
  return setting.name;
}

// No shell has seen this path, so a leading ~ is still there.
std::string anchored(const std::string& path, const Path& folder) {
  if (is_hub_data(path)) return path;
  const std::optional<std::string> home = environment_variable("HOME");
  if ((path == "~" || path.starts_with("~/")) && home) return *home + path.substr(1);
  return folder / path;
}

// For a setting that takes either a path or a name, such as one on the Hub.
void anchor_unless_a_name(std::string& setting, const Path& folder) {
  const std::string path = anchored(setting, folder);
  const bool may_be_a_name = !setting.starts_with('.') && !setting.starts_with('~');
  std::error_code ignored;
  if (!may_be_a_name || std::filesystem::exists(path, ignored)) setting = path;
}

void anchor_paths(Job& job, const Path& folder, bool has_out) {
  for (std::string& path : job.data) path = anchored(path, folder);
  for (std::string& path : job.eval_data) path = anchored(path, folder);
  if (job.adapter) job.adapter = anchored(*job.adapter, folder);
  if (job.offload_dir) job.offload_dir = anchored(*job.offload_dir, folder);
  if (has_out) job.out = anchored(job.out, folder);

  if (job.model) anchor_unless_a_name(*job.model, folder);
  for (std::string& cluster : job.cluster) anchor_unless_a_name(cluster, folder);
  if (job.chat_template) anchor_unless_a_name(*job.chat_template, folder);
}

// A file lists what Plait chose with the values that it chose. One that was edited is the user's.
std::string as_chosen(const Job& job, const std::string& name) {
  return text("{}={}", name, join(find_setting(name, "key", "").print(job), " "));
}

void forget_edited_choices(Job& job) {
  for (const std::string& entry : std::exchange(job.planned, {})) {
    const std::string name = entry.substr(0, entry.find('='));
    if (entry == name || entry == as_chosen(job, name)) job.planned.push_back(name);
  }
}

}  // namespace

Job read_job_file(const Path& path) {
  toml::table table = parse_toml(path);
  if (table.contains("version") && table["version"].value<std::int64_t>() != job_file_version) {
    refuse("{} has a version that this Plait does not read; update Plait, or use version = {}",
           path.string(), job_file_version);
  }
  table.erase("version");

  Job job;
  std::set<std::string> seen;
  for (const auto& [key, node] : table) {
    try {
      const std::string name = read_entry(job, key.str(), node);
      if (!seen.insert(name).second) refuse("{} is set twice; keep one", name);
    } catch (const InputError& error) {
      refuse("{}, line {}: {}", path.string(), key.source().begin.line, error.what());
    }
  }

  forget_edited_choices(job);
  anchor_paths(job, std::filesystem::absolute(path).parent_path(), seen.contains("out"));
  return job;
}

std::string to_toml(const Job& job) {
  std::string file = text(
      "# `plait train` with this file repeats or resumes the run.\n"
      "version = {}\n",
      job_file_version);
  std::string group;
  for (const Setting& setting : settings()) {
    Words words = setting.print(job);
    if (words.empty()) continue;

    if (setting.name == "planned") {
      for (std::string& name : words) name = as_chosen(job, name);
    }
    if (setting.group != group) file += text("\n# {}\n", group = setting.group);
    if (setting.quoted) {
      for (std::string& word : words) word = toml_string(word);
    }
    const std::string value = join(words, ", ");
    file += text("{} = {}\n", setting.name, setting.is_list ? text("[{}]", value) : value);
  }
  return file;
}

}  // namespace plait
