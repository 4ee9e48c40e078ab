// The inputs that base/batch.h describes for models of images.
#pragma once

#include "train/data/micro_batch.h"

namespace plait {

// As `stack_rows`. A row without an image gets a blank one, which no position reads.
MicroBatch stack_rows_with_images(std::span<const RowInputs> rows, const ModelFacts& facts,
                                  std::int64_t seq, std::int64_t length_multiple,
                                  RowLengths longest);

}  // namespace plait
