// Turns JSON rows of token ids into documents. Every refusal names the file and the line.
#pragma once

#include <string_view>

#include "io/token_file.h"
#include "models/model.h"

namespace plait {

// Whether a file that starts so holds JSON records, whatever its name.
bool starts_like_json_lines(std::string_view start);

// True if the first row has "input_ids", and false if it has text. Refuses any other row.
bool holds_token_rows(const Path& source);

void add_token_rows(TokenFileWriter& writer, const Path& source, const ModelFacts& facts);

// Adds one record of `python -m plait tokenize`, which has the form of a row.
void add_tokenized_text(TokenFileWriter& writer, std::string_view record, const Path& source,
                        const ModelFacts& facts);

}  // namespace plait
