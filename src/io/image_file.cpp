#include "io/image_file.h"

#include <vector>

#include "base/error.h"
#include "io/checksum.h"

namespace plait {
namespace {

constexpr std::array magic = {'P', 'L', 'A', 'I', 'T', 'I', 'M', 'G'};
constexpr std::uint32_t image_file_version = 1;

// The file is: Header, the images, and a checksum of all that.
struct Header {
  std::array<char, magic.size()> magic_bytes{};
  std::uint32_t version = 0;
  ImageFormat format;
};

static_assert(sizeof(Header) == 48);

constexpr Bytes checksum_size = sizeof(std::uint64_t);
constexpr Bytes frame_size = sizeof(Header) + checksum_size;

[[noreturn]] void refuse_as_damaged(const Path& path) {
  refuse("the image file {} is truncated or damaged; delete it", path.string());
}

}  // namespace

void write_image_file(const Path& path, const ImageFormat& format,
                      const std::function<void()>& append) {
  File file(path, File::Mode::create);
  const Header header{.magic_bytes = magic, .version = image_file_version, .format = format};
  file.write(0, std::as_bytes(std::span(&header, 1)));
  append();

  const std::uint64_t checksum = checksum_of(File(path, File::Mode::read), file.size());
  file.write(file.size(), std::as_bytes(std::span(&checksum, 1)));
  file.finish();
}

ImageFile::ImageFile(const Path& path) : file_(path, File::Mode::read) {
  const Bytes size = file_.size();
  Header header;
  if (size >= frame_size) file_.read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (header.magic_bytes != magic) refuse_as_damaged(path);
  if (header.version != image_file_version) {
    refuse("{} is an image file of version {}, and this Plait reads version {}; upgrade Plait",
           path.string(), header.version, image_file_version);
  }

  file_.read(size - checksum_size, std::as_writable_bytes(std::span(&checksum_, 1)));
  if (checksum_ != checksum_of(file_, size - checksum_size)) refuse_as_damaged(path);

  format_ = header.format;
  if (format_.height < 1 || format_.width < 1 || format_.colors < 1 ||
      format_.colors > std::ssize(format_.scale) ||
      (size - frame_size) % format_.image_size() != 0) {
    refuse_as_damaged(path);
  }
  images_ = (size - frame_size) / format_.image_size();
}

void ImageFile::read(std::int64_t image, std::span<float> pixels) const {
  std::vector<std::byte> stored(format_.image_size());
  if (pixels.size() != stored.size())
    fail("{} holds images of another size", file_.path().string());
  file_.read(Bytes{sizeof(Header)} + (image * format_.image_size()), stored);

  for (std::int32_t color = 0; color < format_.colors; ++color) {
    const float scale = format_.scale.at(color);
    const float shift = format_.shift.at(color);
    for (std::size_t i = color; i < stored.size(); i += format_.colors) {
      pixels[i] = (scale * static_cast<float>(stored[i])) + shift;
    }
  }
}

}  // namespace plait
