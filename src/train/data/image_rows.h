// A row of text that has an image, for a decoder that reads both.
#pragma once

#include <string>

#include "train/data/json_row.h"

namespace plait {

// Repeats the row's image token once for each patch, without labels, unless it is repeated already.
// Returns the image's path as the row spells it, or "" if it has none.
std::string place_image(const JsonRow& row, const ImageFacts& facts, TokenList& ids,
                        TokenList& labels);

}  // namespace plait
