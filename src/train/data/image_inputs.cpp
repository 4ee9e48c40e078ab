#include "train/data/image_inputs.h"

namespace plait {
namespace {

HostArray stack_pixels(std::span<const RowInputs> rows, const ImageFacts& image) {
  const std::int64_t size = image.height * image.width * image.colors;
  HostArray pixels{.shape = {std::ssize(rows), image.height, image.width, image.colors}};
  pixels.reals.resize(rows.size() * size);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const auto [file, index] = rows[row].image;
    if (file != nullptr) file->read(index, std::span(pixels.reals).subspan(row * size, size));
  }
  return pixels;
}

// Every patch sees all of its image.
void add_patches(MicroBatch& batch, std::int64_t rows, std::int64_t patches) {
  HostArray& positions = batch["source_positions"] = {.shape = {rows, patches}};
  HostArray& spans = batch["source_spans"] = {.shape = {rows, patches, 2}};
  for (std::int64_t index = 0; index < rows * patches; ++index) {
    positions.values.push_back(index % patches);
    spans.values.insert(spans.values.end(), {0, patches});
  }
}

// A patch takes the place of each image token, which becomes an id that no word has.
void place_patches(MicroBatch& batch, std::span<const RowInputs> rows, const ImageFacts& image) {
  HostArray& tokens = batch["tokens"];
  HostArray& places = batch["places"] = {.shape = tokens.shape};
  places.values.assign(tokens.values.size(), -1);

  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (rows[row].image.file == nullptr) continue;
    std::int64_t patch = image.skipped_patches;
    for (std::size_t place = 0; place < rows[row].tokens.size(); ++place) {
      const std::size_t index = (row * tokens.shape[1]) + place;
      if (tokens.values[index] != image.token) continue;
      tokens.values[index] = -1;
      places.values[index] = patch++;
    }
  }
}

}  // namespace

MicroBatch stack_rows_with_images(std::span<const RowInputs> rows, const ModelFacts& facts,
                                  std::int64_t seq, std::int64_t length_multiple,
                                  RowLengths longest) {
  const bool classifies = classifies_images(facts);
  MicroBatch batch = classifies ? stack_rows(rows, facts, 1, 1)
                                : stack_rows(rows, facts, seq, length_multiple, longest);
  batch["pixels"] = stack_pixels(rows, *facts.image);
  add_patches(batch, std::ssize(rows), facts.image->patches);

  if (classifies) {
    batch["places"] = batch["positions"];  // 0, that of the class token
  } else {
    place_patches(batch, rows, *facts.image);
  }
  return batch;
}

}  // namespace plait
