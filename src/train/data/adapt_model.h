// Changes to a model before it is trained. Each makes a folder in the cache, with the files that
// change and links to the others, so the user's folder stays as it is and all later steps, export
// included, see an ordinary model.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "io/file.h"
#include "train/data/stop_tokens.h"

namespace plait {

// `write` fills the new folder with the files that `change` calls for.
Path derive_model(const Path& folder, std::string_view change,
                  const std::function<void(const Path&)>& write);

// Converts pytorch_model.bin. A folder that has safetensors, or no weights, is returned as it is.
Path with_safetensors(const Path& folder);

// `source` is "chatml", a Jinja file, or a chat model as a folder or a name on the Hub. The special
// tokens that the template needs join the tokenizer and the vocabulary.
Path with_chat_template(const Path& folder, const std::string& source);

// Gives the model the tokens that an adapter's tokenizer adds, as far as it has rows for them.
Path with_adapters_tokens(const Path& folder, const Path& adapter);

// Gives the model the EOS of the tokenizer in an adapter's folder, if that is another.
Path with_adapters_eos(const Path& folder, const Path& adapter);

// Has the model stop at these tokens too.
Path with_stop_tokens(const Path& folder, const StopTokens& tokens);

// Has the config and the image processor agree on the size of an image, which a ResNet's config
// leaves open. A model of images without a processor gets a plain one.
Path with_image_size(const Path& folder, bool imports);

// Whether the model is an encoder that labelled data should turn into a classifier.
bool lacks_classes(const Path& folder);

// Those that its head has learnt, if it is a classifier.
std::vector<std::string> trained_classes(const Path& folder);

// Makes a classifier with these classes out of an encoder.
Path with_classes(const Path& folder, std::span<const std::string> names);

}  // namespace plait
