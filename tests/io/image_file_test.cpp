#include "io/image_file.h"

#include <gtest/gtest.h>

#include <fstream>
#include <vector>

#include "base/error.h"
#include "io/scratch.h"

namespace plait {
namespace {

class ImageFileTest : public ScratchTest {
 protected:
  ImageFileTest() {
    const ImageFormat format{
        .height = 1, .width = 2, .colors = 3, .scale = {1, 2, 0.5}, .shift = {0, -1, 10}};
    write_image_file(path, format, [&] {
      std::ofstream(path, std::ios::app | std::ios::binary) << "abcdef\x01\x02\x04\xFF\x80\x08";
    });
  }

  Path path = folder / "two.images";
};

TEST_F(ImageFileTest, ScalesAndShiftsEachColor) {
  const ImageFile file(path);
  std::vector<float> pixels(6);
  file.read(1, pixels);
  EXPECT_EQ(file.images(), 2);
  EXPECT_EQ(pixels, (std::vector<float>{1, 3, 12, 255, 255, 14}));
}

TEST_F(ImageFileTest, WritesVersionOne) {
  EXPECT_EQ(read_text(path), read_text(PLAIT_FIXTURES "/v1.images"));
}

TEST_F(ImageFileTest, RefusesEveryChangedByteAndEveryCut) {
  const std::string whole = read_text(path);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] = static_cast<char>(~changed[at]);
    for (const std::string& contents : {changed, whole.substr(0, at)}) {
      std::ofstream(path, std::ios::binary) << contents;
      EXPECT_THROW(ImageFile{path}, InputError) << at;
    }
  }
}

}  // namespace
}  // namespace plait
