// A classifier's data as a folder of images, with a subfolder for each class.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "train/data/corpus.h"

namespace plait {

// The folders' classes in the order of their names, or none if the model has them all already or
// does not classify.
std::vector<std::string> new_image_classes(std::span<const std::string> folders,
                                           const Path& model_folder);

// As `prepare_corpus`. Each image is a document. The classes take turns in proportion to their
// sizes, so the last documents, which --hold-out takes, are a fair sample.
Corpus read_image_folders(std::span<const std::string> folders, const Path& model_folder,
                          const ModelFacts& facts, const RowReading& reading,
                          const std::function<void(const Path&)>& on_decode);

}  // namespace plait
