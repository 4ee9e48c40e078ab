#include "train/data/image_rows.h"

#include <algorithm>

namespace plait {
namespace {

std::string image_named_by(const JsonRow& row) {
  // As in python/plait/pictured.py.
  Json image;
  for (const char* key : {"image", "images", "image_path", "image_file", "file_name"}) {
    if (image.is_null() && row.has(key)) image = row.fields[key];
  }
  if (image.is_array() && image.size() > 1) row.reject("Plait reads one image in a row; divide it");
  if (image.is_array()) image = image.empty() ? Json() : Json(image[0]);
  if (image.is_null()) return "";
  if (!image.is_string() || image.get<std::string>().find('\0') != std::string::npos) {
    row.reject(R"(its "image" must be the path of a file)");
  }
  return image;
}

}  // namespace

std::string place_image(const JsonRow& row, const ImageFacts& facts, TokenList& ids,
                        TokenList& labels) {
  std::string image = image_named_by(row);
  const std::int64_t marks = std::ranges::count(ids, facts.token);
  if (image.empty() && marks > 0) {
    row.reject(R"(the row has the image token, but no "image"; add the path of its file)");
  }
  if (image.empty()) return image;
  if (marks != 1 && marks != facts.tokens()) {
    row.reject(text("the row has an image and {} image tokens; give <image>, the id {}, once",
                    marks, facts.token));
  }

  if (labels.empty()) labels = ids;
  if (marks == 1) {
    const std::ptrdiff_t place = std::ranges::find(ids, facts.token) - ids.begin();
    ids.insert(ids.begin() + place, facts.tokens() - 1, static_cast<Token>(facts.token));
    labels.insert(labels.begin() + place, facts.tokens() - 1, no_label);
  }
  for (std::size_t place = 0; place < ids.size(); ++place) {
    if (ids[place] == facts.token) labels[place] = no_label;
  }
  return image;
}

}  // namespace plait
