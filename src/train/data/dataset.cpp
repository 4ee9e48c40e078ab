#include "train/data/dataset.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "base/random.h"
#include "base/range.h"
#include "train/data/image_inputs.h"
#include "train/data/shuffle.h"
#include "train/data/step_rows.h"

namespace plait {
namespace {

// Each use of the seed has a stream of its own.
std::uint64_t key_for(std::string_view use, std::uint64_t seed, std::int64_t counter) {
  return random_word(random_word(hash_text(use), seed), counter);
}

std::int64_t count_labels(const RowInputs& row) {
  return std::ssize(row.labels) - std::ranges::count(row.labels, no_label);
}

bool needs_masks(const Document& document, Task task) {
  return task == Task::masked_lm && document.labels.empty() && !document.ids.empty();
}

std::optional<Masking> masking_for(const Corpus& corpus) {
  if (corpus.facts.task != Task::masked_lm) return std::nullopt;
  for (const TokenFile& file : corpus.files) {
    for (std::int64_t index = 0; index < file.documents(); ++index) {
      if (needs_masks(file.document(index), corpus.facts.task)) {
        return read_masking(corpus.model_folder, corpus.facts);
      }
    }
  }
  return std::nullopt;
}

// Over the micro-batches with this index of all the replicas that share `rows`.
RowLengths longest_of_replicas(std::span<const RowLengths> lengths, Range rows, ReplicaShare share,
                               std::int64_t index) {
  RowLengths longest;
  for (share.replica = 0; share.replica < share.replicas; ++share.replica) {
    const Range part = even_part(part_of(rows, share), index, share.micro_batches);
    for (const RowLengths& row : lengths.subspan(part.begin, part.size())) longest.cover(row);
  }
  return longest;
}

}  // namespace

Range part_of(Range rows, const ReplicaShare& share) {
  const std::vector<std::int64_t>& weights = share.weights;
  if (weights.empty()) return even_part(rows, share.replica, share.replicas);

  const auto rows_before = [&](std::int64_t replica) {
    return rows.begin + (rows.size() * std::reduce(weights.begin(), weights.begin() + replica) /
                         std::reduce(weights.begin(), weights.end()));
  };
  return {.begin = rows_before(share.replica), .end = rows_before(share.replica + 1)};
}

std::int64_t noise_of(std::uint64_t seed, std::int64_t step, std::int64_t row) {
  return static_cast<std::int64_t>(random_word(key_for("noise", seed, step), row));
}

Bytes row_bytes(const ModelFacts& facts, std::int64_t seq) {
  // The numbers at each position, as base/batch.h lists them, are there as rows and again stacked.
  const std::int64_t numbers = facts.task == Task::seq2seq ? 11 : 6;
  const Bytes tokens = 2 * numbers * size_of(DType::int64) * (classifies_images(facts) ? 1 : seq);
  if (!facts.image) return tokens;

  const ImageFacts& image = *facts.image;
  return tokens + (image.height * image.width * image.colors * size_of(DType::fp32)) +
         (3 * image.patches * size_of(DType::int64));
}

Dataset::Dataset(Corpus corpus, const DataOptions& options)
    : corpus_(std::move(corpus)),
      options_(options),
      rows_(make_rows(corpus_.files, options.seq, options.pack && !corpus_.facts.image,
                      options.documents)),
      masking_(masking_for(corpus_)) {
  rows_.summary.cut_documents += corpus_.notes.cut_documents;
  rows_.summary.cut_tokens += corpus_.notes.cut_tokens;
  require_labels();
}

std::int64_t Dataset::image_count() const {
  return std::ranges::count_if(rows_.pieces, [&](const Piece& piece) {
    return corpus_.images[piece.file].of_document(piece.document).file != nullptr;
  });
}

Document Dataset::document_of(const Piece& piece) const {
  return slice(corpus_.files[piece.file].document(piece.document), piece);
}

bool Dataset::may_have_label(const Document& document) const {
  if (needs_masks(document, corpus_.facts.task)) {
    return !std::ranges::all_of(document.ids, [&](Token id) { return masking_->is_special(id); });
  }
  RowInputs row;
  append_document(row, document, corpus_.facts);
  return count_labels(row) > 0;
}

void Dataset::require_labels() const {
  std::vector<bool> labelled(corpus_.files.size());
  for (const Piece& piece : rows_.pieces) {
    if (!labelled[piece.file]) labelled[piece.file] = may_have_label(document_of(piece));
  }
  for (std::size_t file = 0; file < labelled.size(); ++file) {
    const bool is_left_out =
        options_.documents && std::ranges::count(rows_.pieces, file, &Piece::file) == 0;
    if (labelled[file] || is_left_out) continue;
    refuse(
        "{} has no labelled token to learn from in rows of {} tokens; give labels other than -100, "
        "longer documents or a larger --seq",
        corpus_.sources[file].string(), options_.seq);
  }
}

Bytes Dataset::index_bytes() const {
  return static_cast<Bytes>(std::span(rows_.pieces).size_bytes() +
                            std::span(rows_.starts).size_bytes());
}

std::int64_t Dataset::steps_per_epoch() const {
  return divide_up(rows_.summary.rows, options_.batch);
}

DataPosition Dataset::position_after(std::int64_t step) const {
  return {.epoch = step / steps_per_epoch(), .row = (step % steps_per_epoch()) * options_.batch};
}

std::vector<std::int64_t> Dataset::rows_of_step(std::int64_t step) const {
  const auto [epoch, first] = position_after(step - 1);
  const std::int64_t count = rows_.summary.rows;
  const std::uint64_t key = key_for("order", options_.seed, epoch);

  std::vector<std::int64_t> rows;
  for (std::int64_t place = first; place < std::min(first + options_.batch, count); ++place) {
    rows.push_back(options_.shuffle ? shuffled(key, place, count) : place);
  }
  return rows;
}

void Dataset::append_piece(RowInputs& inputs, const Piece& piece, std::uint64_t mask_key) const {
  const std::size_t begin = inputs.tokens.size();
  const Document whole = corpus_.files[piece.file].document(piece.document);
  const Document document = slice(whole, piece);
  append_document(inputs, document, corpus_.facts);
  keep_closing_token(inputs, whole, corpus_.facts.task);
  if (corpus_.facts.image) inputs.image = corpus_.images[piece.file].of_document(piece.document);
  if (needs_masks(document, corpus_.facts.task)) {
    draw_masks(*masking_, random_word(mask_key, begin), std::span(inputs.tokens).subspan(begin),
               std::span(inputs.labels).subspan(begin));
  }
}

RowInputs Dataset::inputs_of(std::int64_t row, std::int64_t epoch) const {
  const std::uint64_t mask_key = random_word(key_for("masks", options_.seed, epoch), row);

  RowInputs inputs;
  for (const Piece& piece : rows_[row]) append_piece(inputs, piece, mask_key);
  return inputs;
}

std::vector<RowInputs> Dataset::first_documents(std::int64_t count) const {
  std::vector<Piece> first(std::min(count, std::ssize(rows_.pieces)));
  std::ranges::partial_sort_copy(rows_.pieces, first, [](const Piece& a, const Piece& b) {
    return std::tie(a.file, a.document, a.begin) < std::tie(b.file, b.document, b.begin);
  });

  std::vector<RowInputs> documents(first.size());
  for (std::int64_t index = 0; index < std::ssize(first); ++index) {
    append_piece(documents[index], first[index], key_for("masks", options_.seed, index));
  }
  return documents;
}

StepData Dataset::step(std::int64_t step, const ReplicaShare& share) const {
  const std::vector<std::int64_t> rows = rows_of_step(step);
  const std::int64_t epoch = position_after(step - 1).epoch;
  const Range island = even_part({.end = std::ssize(rows)}, share.island, share.islands);
  const Range own = part_of(island, share);

  // Counting the other replicas' labels here spares a collective before every step.
  StepData data;
  std::vector<RowInputs> own_rows;
  std::vector<RowLengths> lengths;
  std::vector<bool> touched(corpus_.files.size());
  for (std::int64_t index = 0; index < std::ssize(rows); ++index) {
    RowInputs inputs = inputs_of(rows[index], epoch);
    inputs.noise = noise_of(options_.seed, step, index);
    const std::int64_t labels = count_labels(inputs);
    data.labels += labels;
    if (island.begin <= index && index < island.end) data.island_labels += labels;
    lengths.push_back(lengths_of(inputs));
    data.tokens += lengths.back().tokens + lengths.back().source;
    if (own.begin <= index && index < own.end) own_rows.push_back(std::move(inputs));
    for (const Piece& piece : rows_[rows[index]]) touched[piece.file] = true;
  }

  // Otherwise a rank's resident memory would grow to the size of the corpus.
  for (std::size_t file = 0; file < touched.size(); ++file) {
    if (touched[file]) corpus_.files[file].release_pages();
  }

  for (std::int64_t index = 0; index < share.micro_batches; ++index) {
    const Range part = even_part({.end = own.size()}, index, share.micro_batches);
    const RowLengths longest = corpus_.facts.replicas_pad_alike
                                   ? longest_of_replicas(lengths, island, share, index)
                                   : RowLengths{};
    const auto stack = corpus_.facts.image ? stack_rows_with_images : stack_rows;
    data.micro_batches.push_back(stack(std::span(own_rows).subspan(part.begin, part.size()),
                                       corpus_.facts, options_.seq, share.length_multiple,
                                       longest));
  }
  return data;
}

}  // namespace plait
