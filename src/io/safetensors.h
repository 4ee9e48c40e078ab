// One safetensors file: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "io/file.h"

namespace plait {

struct StoredTensor {
  std::string type;  // in the format's spelling, such as "BF16"
  std::vector<std::int64_t> shape;
  Range bytes;  // within the file

  // Nothing unless the type is one of the three that Plait reads.
  [[nodiscard]] std::optional<DType> dtype() const;
  [[nodiscard]] bool has_integers() const;  // or booleans
};

std::string shape_text(std::span<const std::int64_t> shape);  // such as "[768, 2304]"

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

// Refuses a file unless its tensors cover exactly the bytes after the header.
StoredTensors read_safetensors_header(const File& file);

// A file that is yet to be written.
struct SafetensorsLayout {
  std::string header;  // with its length
  StoredTensors tensors;
  Bytes size = 0;
};

struct TensorShape {
  std::string name;
  std::vector<std::int64_t> shape;
  std::string own_type;  // if it is not the file's
};

using TensorShapes = std::vector<TensorShape>;

SafetensorsLayout lay_out_safetensors(TensorShapes shapes, DType dtype);

// Both move consecutive elements from `begin` on. Nothing is mapped, so weights on their way
// through never count as resident memory. An integer that no float equals is refused.
void read_elements(const File& file, const StoredTensor& tensor, std::int64_t begin,
                   std::span<float> values);
void write_elements(File& file, const StoredTensor& tensor, std::int64_t begin,
                    std::span<const float> values);

}  // namespace plait
