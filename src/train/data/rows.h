// Cuts and packs documents into rows. The rows depend on neither the seed nor the epoch.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/range.h"
#include "io/token_file.h"

namespace plait {

struct DataSummary {
  std::int64_t documents = 0;
  std::int64_t rows = 0;
  std::int64_t tokens = 0;         // in the rows
  std::int64_t cut_documents = 0;  // longer than a row, and not running text
  std::int64_t cut_tokens = 0;     // what those lost
  std::int64_t cut_answers = 0;    // those of them that lost every label
};

// The part of one document that lies in one row.
struct Piece {
  std::int64_t document = 0;
  std::int64_t begin = 0;
  std::int32_t file = 0;
  std::int32_t length = 0;
  std::int32_t source_length = 0;
};

struct Rows {
  std::vector<Piece> pieces;         // row after row
  std::vector<std::int64_t> starts;  // each row's first piece, then the number of pieces
  DataSummary summary;

  [[nodiscard]] std::span<const Piece> operator[](std::int64_t row) const {
    return std::span(pieces).subspan(starts[row], starts[row + 1] - starts[row]);
  }
};

// From the documents with these numbers, counted through all the files, or else from all.
Rows make_rows(std::span<const TokenFile> files, std::int64_t seq, bool pack,
               std::optional<Range> documents = {});

// The tokens of `document` that `piece` holds.
Document slice(const Document& document, const Piece& piece);

}  // namespace plait
