// Spells out a data set's first documents, so that a user sees what the model will learn.
#pragma once

#include <cstdint>
#include <string>

#include "train/data/dataset.h"

namespace plait {

// The tokens that the loss covers are within ⟦ and ⟧. A model without a tokenizer shows ids.
std::string show_documents(const Dataset& data, std::int64_t count);

}  // namespace plait
