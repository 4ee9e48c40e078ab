// From image files to the pixels that a model reads, by way of the cache. Python decodes and sizes
// them once, with the model's own image processor.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/image_file.h"
#include "models/model.h"

namespace plait {

// What the folder's image processor makes of an image with so many colors.
ImageFormat image_format(const Path& model_folder, std::int64_t colors);

// A preprocessor_config.json that stretches an image to the model's size, and maps it to [-1, 1].
std::string default_image_processor(const ImageFacts& image);

// A row's image, if `file` is not null.
struct Image {
  const ImageFile* file = nullptr;
  std::int64_t index = 0;
};

// The images of one source's documents.
class Images {
 public:
  // `names` has a path for each document, or "" for one without an image. Relative paths start at
  // `source` if it is a folder, and otherwise beside it. `on_decode` hears of it if there is work.
  Images(const Path& source, std::span<const std::string> names, const Path& model_folder,
         const ImageFacts& facts, const std::function<void(const Path&)>& on_decode);

  [[nodiscard]] Image of_document(std::int64_t document) const;

  // Of the pixels, and of which document has which.
  [[nodiscard]] std::uint64_t checksum() const;

 private:
  std::optional<ImageFile> file_;
  std::vector<std::int32_t> indices_;  // by document, and -1 for none
};

}  // namespace plait
