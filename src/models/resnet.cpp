// ResNet (He et al., 2016).

#include <cmath>

#include "base/error.h"
#include "models/architectures.h"
#include "models/image_layers.h"
#include "models/settings.h"

namespace plait {
namespace {

constexpr std::int64_t bottleneck_reduction = 4;

struct ResNet {
  std::int64_t stem = 0;
  std::vector<std::int64_t> widths, depths;  // of each stage
  bool has_bottlenecks = false;
  bool first_stage_strides = false;
  bool strides_early = false;  // in a bottleneck's first convolution, and not its second
  Activation activation{};
};

std::vector<std::int64_t> read_sizes(const Config& list, std::vector<std::int64_t> fallback,
                                     std::int64_t least, std::int64_t most) {
  if (!list.given()) return fallback;
  std::vector<std::int64_t> sizes;
  for (const Config& item : list.items()) sizes.push_back(item.integer(least, least, most));
  if (sizes.empty()) list.reject("it must have a number for each stage");
  return sizes;
}

ResNet read(const Config& config) {
  const Config kind = config["layer_type"];
  const bool has_bottlenecks = kind.word("bottleneck") == "bottleneck";
  if (!has_bottlenecks && kind.word("") != "basic") {
    kind.reject(R"(it must be "basic" or "bottleneck")");
  }

  ResNet c{
      .stem = config["embedding_size"].size(64),
      .widths = read_sizes(config["hidden_sizes"], {256, 512, 1024, 2048},
                           has_bottlenecks ? bottleneck_reduction : 1, Config::largest),
      .depths = read_sizes(config["depths"], {3, 4, 6, 3}, 1, most_layers),
      .has_bottlenecks = has_bottlenecks,
      .first_stage_strides = config["downsample_in_first_stage"].flag(false),
      .strides_early = config["downsample_in_bottleneck"].flag(false),
      .activation = read_activation(config["hidden_act"], "relu"),
  };
  if (c.depths.size() != c.widths.size()) {
    config["depths"].reject(text(R"("hidden_sizes" has {} stages)", c.widths.size()));
  }
  return c;
}

// A convolution and its batch norm. The weights start as He et al. (2015) have them, by fan-out.
Value unit(const Scope& s, Value x, std::int64_t width, std::int64_t size,
           std::int64_t stride = 1) {
  const double deviation = std::sqrt(2 / static_cast<double>(width * size * size));
  x = convolution(s.with_deviation(deviation) / "convolution", x, {role::channels, width},
                  {.size = size, .stride = stride, .padding = size / 2});
  return batch_norm(s / "normalization", x);
}

Value relu(Value x) { return activate(x, Activation::relu); }

Value basic(const Scope& s, Value x, std::int64_t width, std::int64_t stride) {
  return unit(s / "1", relu(unit(s / "0", x, width, 3, stride)), width, 3);
}

Value bottleneck(const Scope& s, Value x, std::int64_t width, std::int64_t stride, bool early) {
  const std::int64_t narrow = width / bottleneck_reduction;
  x = relu(unit(s / "0", x, narrow, 1, early ? stride : 1));
  x = relu(unit(s / "1", x, narrow, 3, early ? 1 : stride));
  return unit(s / "2", x, width, 1);
}

Value block(const Scope& s, Value x, const ResNet& c, std::int64_t width, std::int64_t stride) {
  const Value y = c.has_bottlenecks ? bottleneck(s / "layer", x, width, stride, c.strides_early)
                                    : basic(s / "layer", x, width, stride);
  if (width != x.dim(3).size || stride != 1) x = unit(s / "shortcut", x, width, 1, stride);
  return activate(y + x, c.activation);
}

}  // namespace

Model resnet(const Scope& root, const Config& config) {
  const ResNet c = read(config);
  const Scope s = root / "resnet";
  const ModelFacts facts = classifier_facts(config, "ResNet", s, read_image(config));

  Value x = unit(s / "embedder.embedder", pixels(s, *facts.image), c.stem, 7, 2);
  x = max_pool(activate(x, c.activation), {.size = 3, .stride = 2, .padding = 1});

  for (std::int64_t stage = 0; stage < std::ssize(c.widths); ++stage) {
    for (std::int64_t layer = 0; layer < c.depths[stage]; ++layer) {
      const bool strides = layer == 0 && (stage > 0 || c.first_stage_strides);
      s.builder().next_block();
      x = block(s / "encoder.stages" / stage / "layers" / layer, x, c, c.widths[stage],
                strides ? 2 : 1);
    }
  }

  // The variance is that of PyTorch's uniform start.
  s.builder().next_block();
  const Scope head = root.with_deviation(1 / std::sqrt(3 * c.widths.back())) / "classifier.1";
  return {facts, image_class_loss(head, mean_pool(x), facts.classes)};
}

}  // namespace plait
