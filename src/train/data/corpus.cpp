#include "train/data/corpus.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/random.h"
#include "io/export.h"
#include "train/data/cache.h"
#include "train/data/json_lines.h"
#include "train/data/python.h"
#include "train/data/sources.h"

namespace plait {
namespace {

// One Python serves this many files. More might not fit on its command line.
constexpr std::size_t files_per_python = 500;

std::string_view name_of(Task task) {
  constexpr std::array names = {"causal_lm", "seq2seq", "masked_lm", "classification"};
  return names.at(static_cast<std::size_t>(task));
}

// One source on its way to a token file.
struct Work {
  Path source;
  SourceKind kind{};
  Path entry;
  std::optional<TokenFile> file;

  [[nodiscard]] bool is_text() const {
    return kind == SourceKind::plain_text || kind == SourceKind::text_rows;
  }

  bool find_in_cache() {
    if (std::optional<TokenFile> found = open_entry(entry)) file.emplace(std::move(*found));
    return file.has_value();
  }
};

class Preparer {
 public:
  Preparer(const Corpus& corpus, const std::function<void(const Path&)>& on_tokenize)
      : corpus_(corpus), on_tokenize_(on_tokenize) {}

  // Takes sources that are all text, or all rows of ids.
  void prepare(std::vector<Work*> works) const {
    if (works.empty()) return;
    const bool is_text = works.front()->is_text();
    const TokenCache cache(corpus_.facts,
                           is_text ? std::optional(corpus_.model_folder) : std::nullopt);
    const auto cached = [](Work* work) { return work->find_in_cache(); };

    for (Work* work : works) work->entry = cache.entry_for(work->source, work->kind);
    std::erase_if(works, cached);
    if (works.empty()) return;

    const File lock = cache.lock();
    std::erase_if(works, cached);  // whoever held the lock may have done them

    if (is_text) {
      for (std::size_t first = 0; first < works.size(); first += files_per_python) {
        tokenize(cache,
                 std::span(works).subspan(first, std::min(files_per_python, works.size() - first)));
      }
      return;
    }
    for (Work* work : works) {
      store(cache, *work,
            [&](TokenFileWriter& writer) { add_token_rows(writer, work->source, corpus_.facts); });
    }
  }

 private:
  void tokenize(const TokenCache& cache, std::span<Work* const> works) const {
    std::vector<std::string> arguments = {"tokenize", "--model=" + corpus_.model_folder.string(),
                                          text("--task={}", name_of(corpus_.facts.task))};
    for (const Work* work : works) {
      arguments.push_back(text("--{}={}", work->kind == SourceKind::plain_text ? "text" : "rows",
                               work->source.string()));
    }

    // An empty line ends each file's records.
    PythonCall python(arguments);
    for (Work* work : works) {
      store(cache, *work, [&](TokenFileWriter& writer) {
        for (auto record = python.next_line(); !record.empty(); record = python.next_line()) {
          add_tokenized_text(writer, record, work->source, corpus_.facts);
        }
      });
    }
  }

  void store(const TokenCache& cache, Work& work,
             const std::function<void(TokenFileWriter&)>& fill) const {
    if (on_tokenize_) on_tokenize_(work.source);
    write_entry(work.entry, corpus_.facts.task, [&](TokenFileWriter& writer) {
      fill(writer);
      if (cache.entry_for(work.source, work.kind) != work.entry) {
        refuse("{} changed while it was being read; start again once it is complete",
               work.source.string());
      }
    });
    work.file.emplace(work.entry);
  }

  const Corpus& corpus_;
  const std::function<void(const Path&)>& on_tokenize_;
};

void require_fit(const Path& source, const TokenFile& file, const ModelFacts& facts) {
  if (file.documents() == 0) {
    refuse("the data {} is empty; give text or JSON Lines", source.string());
  }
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
  return text("{:016x}", hash);
}

Corpus prepare_corpus(std::span<const std::string> paths, const Path& model_folder,
                      const ModelFacts& facts,
                      const std::function<void(const Path&)>& on_tokenize) {
  Corpus corpus{.model_folder = model_folder, .facts = facts, .sources = find_sources(paths)};

  std::vector<Work> works;
  works.reserve(corpus.sources.size());
  std::vector<Work*> of_ids;
  std::vector<Work*> of_text;
  for (const Path& source : corpus.sources) {
    Work& work = works.emplace_back(Work{.source = source, .kind = kind_of(source)});
    if (work.kind == SourceKind::token_file) {
      work.file.emplace(source);
    } else {
      (work.is_text() ? of_text : of_ids).push_back(&work);
    }
  }

  if (!of_text.empty() && tokenizer_files(model_folder).empty()) {
    refuse("{} is text, but {} has no tokenizer; add its files, or give rows of \"input_ids\"",
           of_text.front()->source.string(), model_folder.string());
  }
  const Preparer preparer(corpus, on_tokenize);
  preparer.prepare(of_ids);
  preparer.prepare(of_text);

  for (Work& work : works) {
    require_fit(work.source, *work.file, facts);
    corpus.files.push_back(std::move(*work.file));
  }
  return corpus;
}

}  // namespace plait
