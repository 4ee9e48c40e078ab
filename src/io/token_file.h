// Tokenized documents in one memory-mapped file. See docs/formats.md.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/batch.h"
#include "io/checksum.h"
#include "io/file.h"
#include "models/model.h"

namespace plait {

using Token = std::int32_t;
using Tokens = std::span<const Token>;

struct Document {
  Tokens ids;          // for seq2seq, the target, in which `no_label` may occur
  Tokens labels;       // none, or one for each id, unshifted
  Tokens token_types;  // none, or one for each id
  Tokens source;       // for seq2seq
  Token class_label = no_label;
  bool divisible = false;  // running text, which may go on in another row
};

// What a model must have to read a file: one more than the largest value of each kind.
struct TokenLimits {
  std::int64_t vocab = 0;
  std::int64_t token_types = 0;
  std::int64_t classes = 0;
};

// Streams documents to the disk, so its memory does not grow with their number or length.
class TokenFileWriter {
 public:
  TokenFileWriter(const Path& path, Task task);

  void add(const Document& document);

  // Lengthens the last document, which must have nothing but ids.
  void extend(Tokens ids);

  [[nodiscard]] std::int64_t documents() const { return documents_; }

  void finish();

 private:
  // A file that is written from front to back through a buffer.
  struct Stream {
    File file;
    Bytes written = 0;
    std::vector<std::byte> buffer;
    Checksum checksum;

    void append(std::span<const std::byte> bytes);
    void flush();
  };

  void append(Tokens values, std::int64_t& limit);

  Stream body_;
  Stream index_;  // a nameless file, which `finish` copies behind the body
  TokenLimits limits_;
  std::int64_t documents_ = 0;
  std::int64_t values_ = 0;
};

bool is_token_file(const File& file);

class TokenFile {
 public:
  // Refuses a file that is truncated, damaged or of a later version.
  explicit TokenFile(const Path& path);

  [[nodiscard]] Task task() const { return task_; }
  [[nodiscard]] const TokenLimits& limits() const { return limits_; }
  [[nodiscard]] std::uint64_t checksum() const { return checksum_; }

  [[nodiscard]] std::int64_t documents() const { return documents_; }
  [[nodiscard]] Document document(std::int64_t index) const;

  void release_pages() const { mapping_.release_pages(); }

 private:
  explicit TokenFile(const File& file);

  [[noreturn]] void refuse_as_damaged() const;

  Path path_;
  Mapping mapping_;
  Task task_ = Task::causal_lm;
  TokenLimits limits_;
  std::uint64_t checksum_ = 0;
  std::int64_t documents_ = 0;
  Tokens values_;
};

}  // namespace plait
