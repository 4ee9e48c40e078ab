// Images of one size, decoded, in one file. See docs/formats.md.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>

#include "io/file.h"

namespace plait {

struct ImageFormat {
  std::int32_t height = 0;
  std::int32_t width = 0;
  std::int32_t colors = 0;

  // For each color, a model's input is scale * byte + shift.
  std::array<float, 3> scale{};
  std::array<float, 3> shift{};

  [[nodiscard]] Bytes image_size() const { return Bytes{height} * width * colors; }
};

// `append` adds the images to the end of the file, each as bytes [height, width, color].
void write_image_file(const Path& path, const ImageFormat& format,
                      const std::function<void()>& append);

class ImageFile {
 public:
  // Refuses a file that is truncated, damaged or of a later version.
  explicit ImageFile(const Path& path);

  [[nodiscard]] std::int64_t images() const { return images_; }
  [[nodiscard]] std::uint64_t checksum() const { return checksum_; }

  // As a model reads it.
  void read(std::int64_t image, std::span<float> pixels) const;

 private:
  File file_;
  ImageFormat format_;
  std::int64_t images_ = 0;
  std::uint64_t checksum_ = 0;
};

}  // namespace plait
