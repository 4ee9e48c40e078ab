#include "train/data/image_folder.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <set>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"
#include "io/pretrained.h"
#include "models/config.h"
#include "models/imported.h"
#include "train/data/adapt_model.h"
#include "train/data/cache.h"
#include "train/data/labels.h"
#include "train/data/sources.h"

namespace plait {
namespace {

constexpr std::array extensions = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif",
                                   ".bmp", ".gif",  ".tif", ".tiff", ".ppm", ".pgm",  ".pbm"};
constexpr std::array splits = {"train", "training", "test",      "testing",
                               "val",   "valid",    "validation"};

bool is_image(const Path& file) {
  return std::ranges::count(extensions, in_lower_case(file.extension().string())) > 0;
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

// LICENSE_PLATE may be a class, while README_files has the pictures of a page.
bool is_ignored(const Path& entry) {
  const std::string name = entry.filename();
  if (name == "__MACOSX" || name.starts_with('.')) return true;
  if (name.starts_with("LICENSE") && is_folder(entry))
    return std::ranges::none_of(list_folder(entry), is_image);
  return is_incidental(entry) && !is_image(entry);
}

std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> entries = list_folder(folder);
  std::erase_if(entries, is_ignored);
  return entries;
}

// The files under a class's folder, which lies in `data`.
class Contents {
 public:
  Contents(const Path& data, const Path& folder, std::size_t most_images = SIZE_MAX)
      : visited_{std::filesystem::canonical(data)}, most_images_(most_images) {
    add(folder);
  }

  std::vector<Path> images;
  std::vector<Path> others;

 private:
  // Links may lead to one folder twice, or in a circle.
  void add(const Path& folder) {
    if (!visited_.insert(std::filesystem::canonical(folder)).second) return;
    for (const Path& entry : entries_of(folder)) {
      if (images.size() >= most_images_) return;
      if (is_folder(entry)) {
        add(entry);
      } else {
        (is_image(entry) ? images : others).push_back(entry);
      }
    }
  }

  std::set<Path> visited_;
  std::size_t most_images_;
};

// Also for "seg_train" and "test-set".
bool names_a_split(const Path& folder) {
  std::string words = in_lower_case(folder.filename().string());
  std::ranges::replace_if(words, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  return std::ranges::any_of(splits, [&](const char* split) {
    return (" " + words + " ").find(text(" {} ", split)) != std::string::npos;
  });
}

[[noreturn]] void refuse_split(const Path& folder) {
  refuse("{0} looks like a split of the data, and not a class; give --data {0}, or --eval-data {0}",
         folder.string());
}

// A folder without files is no class.
std::vector<Path> class_folders(const Path& folder) {
  if (!is_folder(folder)) {
    refuse(
        "this model classifies images, but {} is not a folder; give one with a subfolder for each "
        "class",
        folder.string());
  }
  std::vector<Path> classes;
  for (const Path& entry : entries_of(folder)) {
    if (is_folder(entry)) {
      classes.push_back(entry);
    } else if (is_image(entry)) {
      refuse("the image {} has no class; put it in a subfolder of its class's name",
             entry.string());
    }
  }
  if (classes.empty())
    refuse("{} has no subfolders; give each class one, with its images", folder.string());

  for (const Path& each : classes) {
    if (std::ranges::count(splits, in_lower_case(each.filename().string())) == 0) continue;
    const std::vector<Path> inner = entries_of(each);
    if (std::ranges::any_of(inner, is_folder) && std::ranges::none_of(inner, is_image)) {
      refuse_split(each);
    }
  }

  std::erase_if(classes, [&](const Path& each) {
    const Contents first(folder, each, 1);
    if (!first.images.empty() || first.others.empty()) return first.images.empty();
    refuse(
        "{} would be a class, but has only such files as {}; convert them to .jpg or .png, or move "
        "it away",
        each.string(), first.others.front().filename().string());
  });
  if (classes.empty()) {
    refuse("the subfolders of {} hold no images; give files such as .jpg or .png", folder.string());
  }
  return classes;
}

struct Example {
  double turn = 0;
  Token label = 0;
  std::string name;  // within the data's folder
};

Token class_of(const Path& folder, const ModelFacts& facts) {
  const auto found = class_named(folder.filename().string(), facts.class_names);
  if (!found) {
    refuse(
        "{} is not one of the model's classes ({:.200}); rename it, or list the classes with "
        "--labels",
        folder.string(), join(facts.class_names, ", "));
  }
  return static_cast<Token>(*found);
}

std::vector<Example> examples_in(const Path& folder, const ModelFacts& facts, ReadingNotes& notes) {
  const std::vector<Path> classes = class_folders(folder);
  std::vector<Example> examples;
  for (std::size_t place = 0; place < classes.size(); ++place) {
    const Token label = class_of(classes[place], facts);
    const Contents contents(folder, classes[place]);
    if (!contents.others.empty())
      notes.skipped["not named as an image"] += std::ssize(contents.others);

    // With one phase for all, no small class would come near the end.
    double turn = (static_cast<double>(place) + 0.5) / static_cast<double>(classes.size());
    for (const Path& image : contents.images) {
      examples.push_back({.turn = turn++ / static_cast<double>(contents.images.size()),
                          .label = label,
                          .name = image.lexically_relative(folder)});
    }
  }
  std::ranges::stable_sort(examples, {}, &Example::turn);
  return examples;
}

Path token_file_of(std::span<const Example> examples) {
  std::uint64_t key = 0;
  for (const Example& example : examples) key = random_word(key, example.label);

  const auto write = [&](const Path& path) {
    constexpr std::array<Token, 1> image = {0};
    TokenFileWriter writer(path, Task::classification);
    for (const Example& example : examples)
      writer.add({.ids = image, .class_label = example.label});
    writer.finish();
  };
  return CacheShelf("tokens", "classes of images").find_or_make(text("{:016x}.tokens", key), write);
}

// It is no refusal, since "A" and "a" may well be two letters.
void warn_of_like_names(const std::set<std::string>& classes) {
  std::map<std::string, std::string> spellings;
  for (const std::string& name : classes) {
    const auto [earlier, is_new] = spellings.try_emplace(in_lower_case(name), name);
    if (is_new) continue;
    warn("the folders {} and {} become two classes; if they are one, name them alike",
         earlier->second, name);
    return;
  }
}

}  // namespace

std::vector<std::string> new_image_classes(std::span<const std::string> folders,
                                           const Path& model_folder) {
  const std::string config = read_model_config(model_folder);
  if (!classifier_for(config)) return {};

  std::set<std::string> found;
  for (const Path folder : folders) {
    for (const Path& each : class_folders(folder)) found.insert(each.filename());
  }
  std::set<std::string> known;
  const Config names = Config::parse(config)["id2label"];
  for (const std::string& key : names.keys()) known.insert(in_lower_case(names[key].word("")));
  const auto is_known = [&](auto& name) { return known.contains(in_lower_case(name)); };

  const bool keeps_head = is_built_in(config) || !lacks_classes(model_folder);
  if (keeps_head && std::ranges::all_of(found, is_known)) return {};

  if (std::ranges::all_of(found, names_a_split)) refuse_split(class_folders(folders[0]).back());
  warn_of_like_names(found);
  return in_order_of_classes(found);
}

Corpus read_image_folders(std::span<const std::string> folders, const Path& model_folder,
                          const ModelFacts& facts, const RowReading& reading,
                          const std::function<void(const Path&)>& on_decode) {
  if (!reading.columns.empty()) refuse("a folder of images has no columns; leave their flags out");
  if (reading.seq > 0 && reading.seq < facts.max_length) {
    refuse("--seq {} cannot cut an image's {} patches; leave it out", reading.seq,
           facts.max_length);
  }

  Corpus corpus{.model_folder = model_folder, .facts = facts};
  for (const Path folder : folders) {
    std::vector<Example> examples = examples_in(folder, facts, corpus.notes);
    std::vector<std::string> names;
    names.reserve(examples.size());
    for (Example& example : examples) names.push_back(std::move(example.name));

    corpus.sources.push_back(folder);
    corpus.files.emplace_back(token_file_of(examples));
    corpus.images.emplace_back(folder, names, model_folder, *facts.image, on_decode);
  }
  return corpus;
}

}  // namespace plait
