#include "train/data/rows.h"

#include <algorithm>
#include <deque>

namespace plait {
namespace {

// A piece goes into the first of the recent rows that has room. Looking back this far fills rows
// almost as well as sorting all pieces would, in linear time and close to the files' order.
constexpr std::size_t open_row_limit = 64;

class Packer {
 public:
  Packer(Rows& rows, std::int64_t seq, bool pack)
      : rows_(rows), seq_(seq), limit_(pack ? open_row_limit : 0) {}

  void place(const Piece& piece) {
    auto row = std::ranges::find_if(open_, [&](const OpenRow& open) {
      return open.length + piece.length <= seq_ && open.source_length + piece.source_length <= seq_;
    });
    if (row == open_.end()) row = open_.emplace(row);
    row->pieces.push_back(piece);
    row->length += piece.length;
    row->source_length += piece.source_length;
    close_all_but(limit_);
  }

  void close_all_but(std::size_t count) {
    for (; open_.size() > count; open_.pop_front()) {
      const std::vector<Piece>& pieces = open_.front().pieces;
      rows_.pieces.insert(rows_.pieces.end(), pieces.begin(), pieces.end());
      rows_.starts.push_back(std::ssize(rows_.pieces));
    }
  }

 private:
  struct OpenRow {
    std::vector<Piece> pieces;
    std::int64_t length = 0;
    std::int64_t source_length = 0;
  };

  Rows& rows_;
  std::int64_t seq_;
  std::size_t limit_;
  std::deque<OpenRow> open_;
};

bool loses_every_label(const Document& document, std::int64_t kept) {
  return !document.labels.empty() &&
         std::ranges::count(document.labels.first(kept), no_label) == kept;
}

}  // namespace

Rows make_rows(std::span<const TokenFile> files, std::int64_t seq, bool pack,
               std::optional<Range> documents) {
  Rows rows{.starts = {0}};
  DataSummary& summary = rows.summary;
  Packer packer(rows, seq, pack);

  std::int64_t number = 0;
  for (std::int32_t file = 0; file < std::ssize(files); ++file) {
    for (std::int64_t index = 0; index < files[file].documents(); ++index, ++number) {
      if (documents && (number < documents->begin || number >= documents->end)) continue;
      const Document document = files[file].document(index);
      const std::int64_t length = std::ssize(document.ids);
      const std::int64_t kept = document.divisible ? length : std::min(length, seq);
      const std::int64_t source_kept = std::min<std::int64_t>(std::ssize(document.source), seq);

      // Without packing, even an empty document has its row, so that rows match the file's lines.
      const std::int64_t end = pack ? kept : std::max<std::int64_t>(kept, 1);
      for (std::int64_t begin = 0; begin < end; begin += seq) {
        packer.place({.document = index,
                      .begin = begin,
                      .file = file,
                      .length = static_cast<std::int32_t>(std::min(seq, kept - begin)),
                      .source_length = static_cast<std::int32_t>(source_kept)});
      }

      const std::int64_t lost = length + std::ssize(document.source) - kept - source_kept;
      summary.documents += 1;
      summary.tokens += kept + source_kept;
      summary.cut_documents += lost > 0 ? 1 : 0;
      summary.cut_tokens += lost;
      summary.cut_answers += lost > 0 && loses_every_label(document, kept) ? 1 : 0;
    }
    files[file].release_pages();
  }

  packer.close_all_but(0);
  summary.rows = std::ssize(rows.starts) - 1;
  return rows;
}

Document slice(const Document& document, const Piece& piece) {
  Document part = document;
  for (Tokens* values : {&part.ids, &part.labels, &part.token_types}) {
    if (!values->empty()) *values = values->subspan(piece.begin, piece.length);
  }
  part.source = part.source.first(piece.source_length);
  return part;
}

}  // namespace plait
