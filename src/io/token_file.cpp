#include "io/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

namespace plait {
namespace {

constexpr std::string_view magic = "PLAITTOK";
constexpr std::uint32_t token_file_version = 1;
constexpr Bytes block_size = 1 << 20;

// The file is: Header, int32 values, an Entry for each document, Footer, and a checksum of all
// that.

struct Header {
  std::array<char, magic.size()> magic_bytes{};
  std::uint32_t version = 0;
  std::uint32_t task = 0;
};

// A document's values run up to the next one's: its source, its ids, then its labels and its token
// types if it has them.
struct Entry {
  std::int64_t begin = 0;
  std::int64_t source_length = 0;
  std::int32_t class_label = 0;
  std::uint32_t flags = 0;
};

constexpr std::uint32_t has_labels = 1;
constexpr std::uint32_t has_token_types = 2;
constexpr std::uint32_t divisible = 4;

struct Footer {
  std::int64_t values = 0;
  std::int64_t documents = 0;
  TokenLimits limits;
};

static_assert(sizeof(Header) == 16 && sizeof(Entry) == 24 && sizeof(Footer) == 40);
static_assert(static_cast<int>(Task::causal_lm) == 0 && static_cast<int>(Task::seq2seq) == 1 &&
                  static_cast<int>(Task::masked_lm) == 2 &&
                  static_cast<int>(Task::classification) == 3,
              "token files store these numbers");

constexpr Bytes checksum_size = sizeof(std::uint64_t);
constexpr Bytes frame_size = sizeof(Header) + sizeof(Footer) + checksum_size;

template <typename T>
std::span<const std::byte> bytes_of(const T& record) {
  return std::as_bytes(std::span(&record, 1));
}

template <typename T>
T record_at(std::span<const std::byte> bytes, Bytes offset) {
  T record;
  std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

File nameless_file_beside(const Path& path) {
  File file(hidden_beside(path, "index"), File::Mode::create);
  std::filesystem::remove(file.path());
  return file;
}

}  // namespace

void TokenFileWriter::Stream::append(std::span<const std::byte> bytes) {
  checksum.add(bytes);
  buffer.insert(buffer.end(), bytes.begin(), bytes.end());
  if (std::ssize(buffer) >= block_size) flush();
}

void TokenFileWriter::Stream::flush() {
  file.write(written, buffer);
  written += std::ssize(buffer);
  buffer.clear();
}

TokenFileWriter::TokenFileWriter(const Path& path, Task task)
    : body_{.file = File(path, File::Mode::create)}, index_{.file = nameless_file_beside(path)} {
  Header header{.version = token_file_version, .task = static_cast<std::uint32_t>(task)};
  std::ranges::copy(magic, header.magic_bytes.begin());
  body_.append(bytes_of(header));
}

void TokenFileWriter::append(Tokens values, std::int64_t& limit) {
  for (const std::int64_t value : values) limit = std::max(limit, value + 1);
  body_.append(std::as_bytes(values));
  values_ += std::ssize(values);
}

void TokenFileWriter::add(const Document& document) {
  const Entry entry{.begin = values_,
                    .source_length = std::ssize(document.source),
                    .class_label = document.class_label,
                    .flags = (document.labels.empty() ? 0 : has_labels) |
                             (document.token_types.empty() ? 0 : has_token_types) |
                             (document.divisible ? divisible : 0)};
  index_.append(bytes_of(entry));
  ++documents_;

  append(document.source, limits_.vocab);
  append(document.ids, limits_.vocab);
  append(document.labels, limits_.vocab);
  append(document.token_types, limits_.token_types);
  limits_.classes = std::max(limits_.classes, std::int64_t{document.class_label} + 1);
}

void TokenFileWriter::extend(Tokens ids) { append(ids, limits_.vocab); }

void TokenFileWriter::finish() {
  index_.flush();
  std::vector<std::byte> block;
  for (Bytes offset = 0; offset < index_.written; offset += block_size) {
    block.resize(std::min(block_size, index_.written - offset));
    index_.file.read(offset, block);
    body_.append(block);
  }

  body_.append(bytes_of(Footer{.values = values_, .documents = documents_, .limits = limits_}));
  body_.append(bytes_of(body_.checksum.value()));
  body_.flush();
  body_.file.finish();
}

bool is_token_file(const File& file) {
  return file.size() >= std::ssize(magic) && file.read_text(0, std::ssize(magic)) == magic;
}

TokenFile::TokenFile(const Path& path) : TokenFile(File(path, File::Mode::read)) {}

TokenFile::TokenFile(const File& file) : path_(file.path()), mapping_(file) {
  const std::span<const std::byte> bytes = mapping_.bytes();
  const Bytes size = std::ssize(bytes);
  if (!is_token_file(file) || size < frame_size) refuse_as_damaged();

  const auto header = record_at<Header>(bytes, 0);
  if (header.version != token_file_version) {
    refuse("{} is a token file of version {}, and this Plait reads version {}; upgrade Plait",
           path_.string(), header.version, token_file_version);
  }

  checksum_ = record_at<std::uint64_t>(bytes, size - checksum_size);
  if (checksum_ != checksum_of(file, size - checksum_size)) refuse_as_damaged();

  const auto footer = record_at<Footer>(bytes, size - checksum_size - Bytes{sizeof(Footer)});
  if (header.task > static_cast<std::uint32_t>(Task::classification) || footer.values < 0 ||
      footer.values > size || footer.documents < 0 || footer.documents > size ||
      frame_size + (footer.values * sizeof(Token)) + (footer.documents * sizeof(Entry)) != size) {
    refuse_as_damaged();
  }

  task_ = static_cast<Task>(header.task);
  limits_ = footer.limits;
  documents_ = footer.documents;
  values_ = Tokens(reinterpret_cast<const Token*>(bytes.data() + sizeof(Header)), footer.values);
}

void TokenFile::refuse_as_damaged() const {
  refuse("the token file {} is truncated or damaged; make it again from its source",
         path_.string());
}

Document TokenFile::document(std::int64_t index) const {
  const auto entries = mapping_.bytes().subspan(sizeof(Header) + values_.size_bytes());
  const auto entry_at = [&](std::int64_t i) {
    return record_at<Entry>(entries, i * Bytes{sizeof(Entry)});
  };

  const Entry entry = entry_at(index);
  const std::int64_t end = index + 1 < documents_ ? entry_at(index + 1).begin : std::ssize(values_);
  if (entry.begin < 0 || entry.begin > end || end > std::ssize(values_) ||
      entry.source_length < 0 || entry.source_length > end - entry.begin) {
    refuse_as_damaged();
  }

  Tokens rest = values_.subspan(entry.begin, end - entry.begin);
  const auto take = [&](std::int64_t count) {
    const Tokens taken = rest.first(count);
    rest = rest.subspan(count);
    return taken;
  };

  const bool labelled = (entry.flags & has_labels) != 0;
  const bool typed = (entry.flags & has_token_types) != 0;
  Document document{.class_label = entry.class_label, .divisible = (entry.flags & divisible) != 0};
  document.source = take(entry.source_length);
  const std::int64_t length = std::ssize(rest) / (1 + (labelled ? 1 : 0) + (typed ? 1 : 0));
  document.ids = take(length);
  if (labelled) document.labels = take(length);
  if (typed) document.token_types = take(length);
  return document;
}

}  // namespace plait
