// The architectures. Each reads its config, and writes its loss into the graph of `root`.
//
// A new block begins before each transformer layer or residual block, and before the head.
#pragma once

#include "models/config.h"
#include "models/model.h"
#include "models/scope.h"

namespace plait {

struct Model {
  ModelFacts facts;
  Value loss;
};

Model gpt2(const Scope& root, const Config& config);
Model gpt_neo(const Scope& root, const Config& config);

Model llama(const Scope& root, const Config& config);
Model mistral(const Scope& root, const Config& config);
Model qwen2(const Scope& root, const Config& config);
Model qwen3(const Scope& root, const Config& config);

Model t5(const Scope& root, const Config& config);

Model bert(const Scope& root, const Config& config);
Model roberta(const Scope& root, const Config& config);

Model resnet(const Scope& root, const Config& config);
Model vit(const Scope& root, const Config& config);
Model llava(const Scope& root, const Config& config);

}  // namespace plait
