#include "train/merge.h"

#include <algorithm>
#include <utility>

#include "models/lora.h"

namespace plait {
namespace {

std::vector<float> transposed(const std::vector<float>& matrix, std::int64_t rows) {
  const std::int64_t columns = std::ssize(matrix) / rows;
  std::vector<float> result(matrix.size());
  for (std::int64_t i = 0; i < std::ssize(matrix); ++i)
    result[(i % columns * rows) + (i / columns)] = matrix[i];
  return result;
}

class Merger {
 public:
  Merger(const Graph& model, double scale, WeightReader read)
      : parameters_(model.parameters),
        adapted_(adapted_weights(model)),
        scale_(static_cast<float>(scale)),
        read_(std::move(read)) {}

  void operator()(const Parameter& weight, std::int64_t begin, std::span<float> values) {
    read_(weight, begin, values);
    if (!adapted_.contains(weight.name)) return;
    if (std::exchange(loaded_, weight.name) != weight.name) load(weight);

    const std::int64_t columns = weight.stored_shape[1];
    const std::int64_t rank = std::ssize(right_) / columns;
    while (!values.empty()) {
      const std::int64_t column = begin % columns;
      const std::span row = values.first(std::min(columns - column, std::ssize(values)));
      for (std::int64_t term = 0; term < rank; ++term) {
        const float factor = scale_ * left_[(begin / columns * rank) + term];
        const float* const line = &right_[(term * columns) + column];
        for (std::size_t i = 0; i < row.size(); ++i) row[i] += factor * line[i];
      }
      begin += std::ssize(row);
      values = values.subspan(row.size());
    }
  }

 private:
  [[nodiscard]] std::vector<float> read_whole(const Parameter& weight,
                                              std::string_view suffix) const {
    const std::string name = weight.name.substr(0, weight.name.rfind('.')) + std::string(suffix);
    const Parameter& half = *std::ranges::find(parameters_, name, &Parameter::name);
    std::vector<float> values(half.count());
    read_(half, 0, values);
    return values;
  }

  void load(const Parameter& weight) {
    const std::vector<float> down = read_whole(weight, lora_down);
    const std::vector<float> up = read_whole(weight, lora_up);
    const bool has_inputs_first = adapted_.at(weight.name);
    left_ = has_inputs_first ? transposed(down, std::ssize(down) / weight.stored_shape[0]) : up;
    right_ = has_inputs_first ? transposed(up, weight.stored_shape[1]) : down;
  }

  std::vector<Parameter> parameters_;
  std::map<std::string, bool> adapted_;
  float scale_;
  WeightReader read_;

  std::string loaded_;
  std::vector<float> left_;   // [the weight's rows, rank]
  std::vector<float> right_;  // [rank, its columns]
};

}  // namespace

WeightReader merging(const Graph& model, double scale, WeightReader read) {
  return Merger(model, scale, std::move(read));
}

}  // namespace plait
