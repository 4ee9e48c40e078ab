// Named tensors in STEM.safetensors, or in the shards that STEM.safetensors.index.json lists.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/parameter.h"
#include "io/safetensors.h"

namespace plait {

constexpr Bytes default_shard_limit = 5'000'000'000;

// Fills in a parameter's elements from one of them on.
using WeightReader = std::function<void(const Parameter&, std::int64_t, std::span<float>)>;

bool has_tensor_set(const Path& folder, std::string_view stem);

// Whether a file is named as that set's only file, index or shard.
bool is_in_tensor_set(const Path& file, std::string_view stem);

class TensorSetReader {
 public:
  // Checks every shard's header. Files that the index does not name are ignored.
  TensorSetReader(const Path& folder, std::string_view stem);

  [[nodiscard]] const StoredTensors& tensors() const { return tensors_; }

  void read(std::string_view name, std::int64_t begin, std::span<float> values) const;

 private:
  std::vector<File> files_;
  StoredTensors tensors_;
  std::map<std::string, std::size_t, std::less<>> file_of_;
};

// Every rank constructs the same writer, which touches no file. One rank calls `create`; after
// that, all `write` their own elements at once and `finish`.
class TensorSetWriter {
 public:
  TensorSetWriter(Path folder, std::string_view stem, std::span<const Parameter> parameters,
                  DType dtype, Bytes shard_limit = default_shard_limit);

  [[nodiscard]] Bytes size() const;  // of all files

  void create() const;
  // Refuses values that are too large for the set's type.
  void write(std::string_view name, std::int64_t begin, std::span<const float> values);
  void copy(const Parameter& parameter, const WeightReader& read);  // whole, a chunk at a time
  void finish();

 private:
  struct Shard {
    std::string name;
    SafetensorsLayout layout;
    std::optional<File> file;  // open from the first write on
  };

  [[nodiscard]] std::string index() const;

  Path folder_;
  std::string stem_;
  std::vector<Shard> shards_;
  std::map<std::string, std::size_t, std::less<>> shard_of_;
};

}  // namespace plait
