#include "train/data/corpus.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"
#include "train/data/cache.h"
#include "train/data/image_folder.h"
#include "train/data/json_lines.h"
#include "train/data/python.h"
#include "train/data/sources.h"

namespace plait {
namespace {

std::string_view name_of(ChatUse chats) {
  constexpr std::array names = {"none", "questions", "all"};
  return names.at(static_cast<std::size_t>(chats));
}

// One source on its way to a token file.
struct Work {
  Path source;
  Path file;
  Path entry;
  std::optional<TokenFile> tokens;
  ReadingNotes notes;

  [[nodiscard]] Path notes_entry() const { return Path(entry).replace_extension("notes"); }

  // False if the entry is missing or damaged.
  bool find_in_cache() {
    try {
      notes = ReadingNotes::from_json(read_text(notes_entry()));
      tokens.emplace(entry);
      return true;
    } catch (const InputError&) {
      return false;
    }
  }

  bool find_on(const CacheShelf& shelf) {
    entry = shelf.entry_for(file, "tokens");
    return find_in_cache();
  }

  [[nodiscard]] bool serves_on(const std::string& date) const {
    return tokens && notes.is_date_known && notes.date.value_or(date) == date;
  }
};

class Preparer {
 public:
  Preparer(const Corpus& corpus, const std::function<void(const Path&)>& on_tokenize)
      : corpus_(corpus), on_tokenize_(on_tokenize) {}

  void read_token_rows(std::vector<Work*> works) const {
    if (works.empty()) return;
    const CacheShelf shelf = shelf_for("");
    const std::optional<File> lock = keep_missing(shelf, works);
    for (Work* work : works) {
      store(shelf, *work, [&](TokenFileWriter& writer) {
        return add_token_rows(writer, work->file, corpus_.facts);
      });
    }
  }

  // Tokens that were made without a date serve again for the day on which they were made.
  void tokenize(std::vector<Work*> works, const RowReading& reading) const {
    if (works.empty()) return;
    std::vector<std::string> arguments = arguments_for(reading);
    std::optional<std::string> date = reading.date;
    if (date) {
      const CacheShelf undated = shelf_for_tokenizing(arguments);
      for (Work* work : works) work->find_on(undated);
    } else {
      tokenize_missing(works, arguments);
      for (const Work* work : works) date = date ? date : work->notes.date;
    }
    if (!date) return;

    std::erase_if(works, [&](const Work* work) { return work->serves_on(*date); });
    arguments.push_back("--date=" + *date);
    tokenize_missing(works, arguments);
  }

 private:
  // For `python -m plait tokenize`.
  [[nodiscard]] std::vector<std::string> arguments_for(const RowReading& reading) const {
    std::vector<std::string> arguments = reading.column_arguments();
    arguments.push_back(text("--task={}", name_of(corpus_.facts.task)));
    arguments.push_back(text("--chats={}", name_of(reading.chats)));
    if (corpus_.facts.task == Task::classification) {
      arguments.push_back(text("--seq={}", reading.seq));
    }
    if (corpus_.facts.image) arguments.emplace_back("--images");
    return arguments;
  }

  void tokenize_missing(std::vector<Work*> works, std::vector<std::string> arguments) const {
    if (works.empty()) return;
    const CacheShelf shelf = shelf_for_tokenizing(arguments);
    const std::optional<File> lock = keep_missing(shelf, works);

    std::vector<Path> files;
    files.reserve(works.size());
    for (const Work* work : works) files.push_back(work->file);
    arguments.insert(arguments.begin(), {"tokenize", "--model=" + corpus_.model_folder.string()});
    call_on_files(arguments, files, [&](std::size_t index, PythonCall& python) {
      Work& work = *works[index];
      store(shelf, work, [&](TokenFileWriter& writer) { return receive(python, work, writer); });
    });
  }

  [[nodiscard]] CacheShelf shelf_for_tokenizing(const std::vector<std::string>& arguments) const {
    return shelf_for(join(arguments, "\n") + tokenizer_key(corpus_.model_folder));
  }

  [[nodiscard]] CacheShelf shelf_for(std::string_view settings) const {
    const ModelFacts& facts = corpus_.facts;
    const std::string image =
        facts.image ? text(" {} {}", facts.image->token, facts.image->tokens()) : "";
    return {"tokens", text("{} {} {} {} {} {}{}", name_of(facts.task), facts.vocab, facts.classes,
                           facts.token_types, join(facts.class_names, "\n"), settings, image)};
  }

  // Leaves the works that the cache lacks. If there are any, it returns the lock for making them.
  static std::optional<File> keep_missing(const CacheShelf& shelf, std::vector<Work*>& works) {
    std::erase_if(works, [&](Work* work) { return work->find_on(shelf); });
    if (works.empty()) return std::nullopt;

    // Whoever holds the lock may be doing them.
    File lock = shelf.lock();
    std::erase_if(works, [](Work* work) { return work->find_in_cache(); });
    return lock;
  }

  // A file's records are followed by an empty line and its notes.
  ReadingNotes receive(PythonCall& python, const Work& work, TokenFileWriter& writer) const {
    ReadingNotes notes;
    for (auto record = python.next_line(); !record.empty(); record = python.next_line()) {
      add_tokenized_text(writer, record, work.source, corpus_.facts, notes);
    }
    notes.add(ReadingNotes::from_json(std::string(python.next_line())));
    return notes;
  }

  void store(const CacheShelf& shelf, Work& work,
             const std::function<ReadingNotes(TokenFileWriter&)>& fill) const {
    if (on_tokenize_) on_tokenize_(work.source);
    write_entry(work.entry, [&](const Path& path) {
      TokenFileWriter writer(path, corpus_.facts.task);
      work.notes = fill(writer);
      if (shelf.entry_for(work.file, "tokens") != work.entry) {
        refuse("{} changed while it was being read; start again once it is complete",
               work.source.string());
      }
      writer.finish();
    });
    write_entry(work.notes_entry(), [&](const Path& to) { write_text(to, work.notes.to_json()); });
    work.tokens.emplace(work.entry);
  }

  const Corpus& corpus_;
  const std::function<void(const Path&)>& on_tokenize_;
};

// Programs that write a folder of parts may leave one without a row.
bool is_blank_part(const Work& work, std::span<const std::string> named) {
  return work.tokens->documents() == 0 && work.notes.skipped.empty() &&
         std::ranges::count(named, work.source.string()) == 0;
}

void require_documents(const Work& work) {
  if (work.tokens->documents() > 0) return;
  std::string skipped;
  for (const auto& [reason, count] : work.notes.skipped) {
    skipped +=
        text("{} {} {}", skipped.empty() ? " but for rows that are skipped:" : ",", count, reason);
  }
  refuse("the data {} is empty{}; give a file with text or rows", work.source.string(), skipped);
}

void require_fit(const Path& source, const TokenFile& file, const ModelFacts& facts) {
  if (file.task() != facts.task) {
    refuse("{} holds tokens for {}, but the model is for {}; make it again from its source",
           source.string(), name_of(file.task()), name_of(facts.task));
  }

  const auto require = [&](std::string_view what, std::int64_t needed, std::int64_t present) {
    if (needed <= present) return;
    refuse("{} holds the {} {}, but the model has only {}; make it again for this model",
           source.string(), what, needed - 1, present);
  };
  require("token id", file.limits().vocab, facts.vocab);
  require("token type", file.limits().token_types, facts.token_types);
  require("class", file.limits().classes, facts.classes);
}

}  // namespace

std::string Corpus::fingerprint() const {
  std::uint64_t hash = 0;
  for (const TokenFile& file : files) hash = random_word(hash, file.checksum());
  for (const Images& some : images) hash = random_word(hash, some.checksum());
  return text("{:016x}", hash);
}

Corpus prepare_corpus(std::span<const std::string> paths, const Path& model_folder,
                      const ModelFacts& facts, const RowReading& reading,
                      const std::function<void(const Path&)>& on_tokenize) {
  if (classifies_images(facts))
    return read_image_folders(paths, model_folder, facts, reading, on_tokenize);
  Corpus corpus{.model_folder = model_folder, .facts = facts};
  const std::vector<Path> sources = find_sources(paths);

  std::vector<Work> works;
  works.reserve(sources.size());
  std::vector<Work*> token_rows;
  std::vector<Work*> for_python;
  for (const Path& source : sources) {
    Work& work = works.emplace_back(Work{.source = source, .file = file_of(source)});
    switch (kind_of(work.file, reading)) {
      case SourceKind::token_file: work.tokens.emplace(work.file); break;
      case SourceKind::token_rows: token_rows.push_back(&work); break;
      case SourceKind::for_python: for_python.push_back(&work); break;
    }
  }

  const Preparer preparer(corpus, on_tokenize);
  preparer.read_token_rows(token_rows);
  preparer.tokenize(for_python, reading);

  const bool has_documents =
      std::ranges::any_of(works, [](const Work& work) { return work.tokens->documents() > 0; });
  for (Work& work : works) {
    if (has_documents && is_blank_part(work, paths)) continue;
    require_documents(work);
    corpus.sources.push_back(work.source);
    require_fit(work.source, *work.tokens, facts);
    corpus.files.push_back(std::move(*work.tokens));
    corpus.notes.add(work.notes);
    if (!facts.image) continue;

    if (std::ssize(work.notes.images) != corpus.files.back().documents()) {
      refuse("{} is a token file, which holds no images; give its source", work.source.string());
    }
    corpus.images.emplace_back(work.source, work.notes.images, model_folder, *facts.image,
                               on_tokenize);
  }
  return corpus;
}

}  // namespace plait
