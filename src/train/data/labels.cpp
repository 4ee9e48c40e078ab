#include "train/data/labels.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "io/json.h"
#include "train/data/cache.h"
#include "train/data/json_lines.h"
#include "train/data/python.h"
#include "train/data/sources.h"

namespace plait {
namespace {

std::optional<std::int64_t> as_number(std::string_view word) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

bool is_number(const std::string& word) { return as_number(word).has_value(); }

// Also of +1 and 1.0, which Python has made 1 where they were labels.
std::optional<std::int64_t> value_of(std::string_view word) {
  const std::size_t last = word.find_last_not_of('0');
  if (last != std::string_view::npos && word[last] == '.') word = word.substr(0, last);
  return as_number(word.substr(word.starts_with('+') ? 1 : 0));
}

bool same_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

bool same_label(std::string_view a, std::string_view b) {
  return same_but_for_case(a, b) || (value_of(a) && value_of(a) == value_of(b));
}

// Refuses what looks like a slip, which would otherwise become a class of its own. Python does the
// same within a file, where it can name the line.
void require_distinct(std::span<const std::string> labels, const std::set<std::string>& declared) {
  constexpr std::string_view way_out = "mend the data, or list the classes with --labels";
  std::map<std::string, std::string> spellings;
  for (const std::string& label : labels) {
    const auto may_be_slip = [&](const std::string& other) {
      return other != label && !(declared.contains(label) && declared.contains(other));
    };

    const std::string plain = in_lower_case(label.substr(0, label.find_last_not_of('.') + 1));
    const std::string& earlier = spellings.try_emplace(plain, label).first->second;
    if (may_be_slip(earlier)) {
      refuse(R"(the label "{:.40}" is nearly the same as "{:.40}"; {})", label, earlier, way_out);
    }
    if (may_be_slip(labels.front()) && is_number(label) != is_number(labels.front())) {
      refuse(R"(of the labels "{:.40}" and "{:.40}", only one is a number; {})", labels.front(),
             label, way_out);
    }
  }
}

// What `python -m plait labels` prints for a file.
Json labels_without_python(const Path& file) {
  if (kind_of(file) == SourceKind::token_rows) return {{"labels", labels_of_token_rows(file)}};

  std::vector<std::string> names(std::min(TokenFile(file).limits().classes, class_limit));
  for (std::size_t index = 0; index < names.size(); ++index) names[index] = std::to_string(index);
  return {{"labels", names}};
}

// Returns the cache's entry for each file.
std::vector<Path> survey(std::span<const Path> sources, const RowReading& reading) {
  std::vector<std::string> arguments = reading.column_arguments();
  const CacheShelf shelf("labels", join(arguments, "\n"));
  arguments.insert(arguments.begin(), "labels");

  std::optional<File> lock;
  std::vector<Path> entries;
  std::vector<Path> for_python;
  std::vector<Path> their_entries;
  for (const Path& source : sources) {
    const Path file = file_of(source);
    const Path& entry = entries.emplace_back(shelf.entry_for(file, "json"));
    if (!lock && !std::filesystem::exists(entry)) lock.emplace(shelf.lock());
    if (std::filesystem::exists(entry)) continue;

    if (kind_of(file, reading) == SourceKind::for_python) {
      for_python.push_back(file);
      their_entries.push_back(entry);
    } else {
      const std::string found = json_file_text(labels_without_python(file));
      write_entry(entry, [&](const Path& path) { write_text(path, found); });
    }
  }

  call_on_files(arguments, for_python, [&](std::size_t index, PythonCall& python) {
    write_entry(their_entries[index], [&](const Path& to) { write_text(to, python.next_line()); });
  });
  return entries;
}

}  // namespace

std::vector<std::string> in_order_of_classes(const std::set<std::string>& labels) {
  std::vector<std::string> sorted(labels.begin(), labels.end());
  if (std::ranges::all_of(sorted, is_number)) std::ranges::stable_sort(sorted, {}, as_number);
  return sorted;
}

std::vector<std::string> find_labels(std::span<const std::string> paths,
                                     const RowReading& reading) {
  std::vector<std::string> labels;
  std::set<std::string> seen;
  std::set<std::string> declared;
  for (const Path& entry : survey(find_sources(paths), reading)) {
    const auto read = [&](const Json& found) {
      for (const std::string label : found.at("labels")) {
        if (seen.insert(label).second) labels.push_back(label);
        if (found.value("declared", false)) declared.insert(label);
      }
    };
    read_json(entry, read, remake_entry);
  }

  require_distinct(labels, declared);
  if (!declared.empty()) return labels;
  labels = in_order_of_classes(seen);

  // -1, 0 and 1 may well be three classes.
  if (labels.size() > 3 && labels[0] == "-1" && labels[1] == "0") {
    refuse(
        "the labels are {:.40}, and -1 usually marks a row that has none; remove those rows, or "
        "list the classes with --labels",
        join(labels, ", "));
  }
  return labels;
}

std::optional<std::int64_t> class_named(std::string_view label,
                                        std::span<const std::string> names) {
  auto found = std::ranges::find(names, label);
  if (found == names.end()) {
    found = std::ranges::find_if(names, [&](auto& name) { return same_but_for_case(name, label); });
  }
  if (found != names.end()) return found - names.begin();

  const std::optional<std::int64_t> number = value_of(label);
  if (!number) return std::nullopt;
  found = std::ranges::find(names, number, value_of);
  if (found != names.end()) return found - names.begin();

  const bool has_numbers =
      std::ranges::any_of(names, [](auto& name) { return value_of(name).has_value(); });
  return !has_numbers && number >= 0 && number < std::ssize(names) ? number : std::nullopt;
}

void require_places_kept(std::span<const std::string> trained, std::span<const std::string> names) {
  if (trained.size() != names.size()) return;
  for (std::size_t place = 0; place < names.size(); ++place) {
    const auto is_it = [&](auto& name) { return same_label(name, trained[place]); };
    const auto found = std::ranges::find_if(names, is_it);
    if (found == names.end() || is_it(names[place])) continue;
    refuse(
        R"(the model has learnt "{}" as class {}, and the labels make it class {}; list them with )"
        "--labels so that it keeps its place",
        trained[place], place, found - names.begin());
  }
}

}  // namespace plait
