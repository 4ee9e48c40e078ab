// A corpus as rows, and a pure function from a step's number to its micro-batches.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/batch.h"
#include "io/checkpoint.h"
#include "train/data/corpus.h"
#include "train/data/masking.h"
#include "train/data/micro_batch.h"
#include "train/data/rows.h"

namespace plait {

struct DataOptions {
  std::int64_t batch = 1;  // rows in a step, over all replicas
  std::int64_t seq = 1;    // the most tokens in a row
  std::uint64_t seed = 0;
  bool shuffle = true;
  bool pack = true;
  std::optional<Range> documents;  // only these, counted through all the files
};

// Which part of a step a replica wants, and in what shape.
struct ReplicaShare {
  std::int64_t replica = 0;
  std::int64_t replicas = 1;
  std::vector<std::int64_t> weights;  // if not empty, each replica's rows are in this proportion
  std::int64_t micro_batches = 1;

  // Every length is a positive multiple of this, and at most `seq` rounded up to one.
  std::int64_t length_multiple = 1;

  // Islands take equal parts of a step first, and the replicas above are those of one island.
  std::int64_t island = 0;
  std::int64_t islands = 1;
};

struct StepData {
  // Their numbers of rows differ by one at most.
  std::vector<MicroBatch> micro_batches;

  // Over all replicas.
  std::int64_t labels = 0;
  std::int64_t tokens = 0;  // without padding

  std::int64_t island_labels = 0;  // over those of this replica's island
};

// What `Dataset::step` takes of memory for each of a replica's rows, at most.
Bytes row_bytes(const ModelFacts& facts, std::int64_t seq);

// Const methods may be called from several threads.
class Dataset {
 public:
  // Refuses a file in which no token is labelled.
  Dataset(Corpus corpus, const DataOptions& options);

  [[nodiscard]] const Corpus& corpus() const { return corpus_; }
  [[nodiscard]] const DataSummary& summary() const { return rows_.summary; }

  // For a model that reads images.
  [[nodiscard]] std::int64_t image_count() const;

  // What the list of rows takes of the process's memory.
  [[nodiscard]] Bytes index_bytes() const;

  // The last of them may be short.
  [[nodiscard]] std::int64_t steps_per_epoch() const;

  [[nodiscard]] DataPosition position_after(std::int64_t step) const;

  // Steps count from 1 and go on through any number of epochs.
  [[nodiscard]] std::vector<std::int64_t> rows_of_step(std::int64_t step) const;
  [[nodiscard]] StepData step(std::int64_t step, const ReplicaShare& share) const;

  // In the order of the files, each as a row of its own: cut, and with masks drawn.
  [[nodiscard]] std::vector<RowInputs> first_documents(std::int64_t count) const;

 private:
  void append_piece(RowInputs& inputs, const Piece& piece, std::uint64_t mask_key) const;
  [[nodiscard]] Document document_of(const Piece& piece) const;
  [[nodiscard]] RowInputs inputs_of(std::int64_t row, std::int64_t epoch) const;
  [[nodiscard]] bool may_have_label(const Document& document) const;
  void require_labels() const;

  Corpus corpus_;
  DataOptions options_;
  Rows rows_;
  std::optional<Masking> masking_;  // if some document needs masks drawn
};

}  // namespace plait
