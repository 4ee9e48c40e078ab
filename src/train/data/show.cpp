#include "train/data/show.h"

#include <algorithm>
#include <optional>

#include "io/export.h"
#include "io/json.h"
#include "train/data/python.h"

namespace plait {
namespace {

constexpr std::size_t longest_passage = 300;  // tokens; a longer one shows its two ends

// Text to print, and then tokens to spell out.
struct Passage {
  std::string lead;
  std::vector<std::int64_t> ids;
};

class Page {
 public:
  void write(std::string_view words) {
    if (passages_.empty() || !passages_.back().ids.empty()) passages_.emplace_back();
    passages_.back().lead += words;
  }

  void write(std::span<const std::int64_t> ids, bool trained) {
    write(trained ? "⟦" : "");
    if (ids.size() > longest_passage) {
      constexpr std::size_t end = longest_passage / 3;
      passages_.back().ids.assign(ids.begin(), ids.begin() + end);
      write(text(" … {} more tokens … ", ids.size() - (2 * end)));
      ids = ids.last(end);
    }
    passages_.back().ids.assign(ids.begin(), ids.end());
    write(trained ? "⟧" : "");
  }

  [[nodiscard]] std::string spelled(const Path& model_folder) const {
    std::vector<std::string> arguments = {"spell", "--model=" + model_folder.string()};
    for (const Passage& passage : passages_) arguments.push_back(Json(passage.ids).dump());
    std::optional<PythonCall> python;
    if (!tokenizer_files(model_folder).empty()) python.emplace(arguments);

    std::string page;
    for (const Passage& passage : passages_) {
      page += passage.lead;
      if (python) {
        page += Json::parse(python->next_line()).get<std::string>();
      } else if (!passage.ids.empty()) {
        page += Json(passage.ids).dump();
      }
    }
    return page;
  }

 private:
  std::vector<Passage> passages_;
};

// Undoes the shift of the labels, so that each trained token stands at its own place.
void write_tokens(Page& page, const RowInputs& inputs, Task task) {
  std::vector<std::int64_t> labels = inputs.labels;
  if (task == Task::causal_lm && !labels.empty()) std::ranges::rotate(labels, labels.end() - 1);
  if (task == Task::classification) std::ranges::fill(labels, no_label);

  std::vector<std::int64_t> run;
  for (std::size_t place = 0; place < labels.size(); ++place) {
    const bool trained = labels[place] != no_label;
    if (trained || task != Task::seq2seq)
      run.push_back(trained ? labels[place] : inputs.tokens[place]);
    if (place + 1 < labels.size() && trained == (labels[place + 1] != no_label)) continue;
    page.write(run, trained);
    run.clear();
  }
}

}  // namespace

std::string show_documents(const Dataset& data, std::int64_t count) {
  const Corpus& corpus = data.corpus();
  Page page;
  int number = 0;
  for (const RowInputs& inputs : data.first_documents(count)) {
    const std::int64_t trained =
        std::ssize(inputs.labels) - std::ranges::count(inputs.labels, no_label);
    const std::int64_t tokens = std::ssize(inputs.tokens) + std::ssize(inputs.source_tokens);
    if (classifies_images(corpus.facts)) {
      page.write(text("--- {}: an image of the class ⟦{}⟧\n", ++number,
                      corpus.facts.class_names.at(inputs.labels.front())));
      continue;
    }
    if (corpus.facts.task == Task::classification && trained > 0) {
      page.write(text("--- {}: {} tokens, of the class ⟦{}⟧\n", ++number, tokens,
                      corpus.facts.class_names.at(inputs.labels.front())));
    } else {
      page.write(text("--- {}: {} tokens, {} of them ⟦trained⟧\n", ++number, tokens, trained));
    }

    if (!inputs.source_tokens.empty()) {
      page.write(inputs.source_tokens, /*trained=*/false);
      page.write("\n");
    }
    write_tokens(page, inputs, corpus.facts.task);
    page.write("\n");
  }
  return page.spelled(corpus.model_folder);
}

}  // namespace plait
