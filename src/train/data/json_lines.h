// Turns JSON rows of token ids into documents. Every refusal names the file and the line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/token_file.h"
#include "models/model.h"
#include "train/data/reading.h"

namespace plait {

// Whether the file's first line is a row with "input_ids", whatever the file's name.
bool holds_token_rows(const Path& source);

// "0" up to the largest "label" that is a number, then those that are names. Empty if the first
// rows have none.
std::vector<std::string> labels_of_token_rows(const Path& source);

ReadingNotes add_token_rows(TokenFileWriter& writer, const Path& source, const ModelFacts& facts);

// Adds one record of `python -m plait tokenize`, which has the form of a row, and notes how many
// tokens the tokenizer cut from it, and its image.
void add_tokenized_text(TokenFileWriter& writer, std::string_view record, const Path& source,
                        const ModelFacts& facts, ReadingNotes& notes);

}  // namespace plait
