#include "plan/known_models.h"

#include <gtest/gtest.h>

#include <map>

#include "models/model.h"

namespace plait {
namespace {

TEST(KnownModels, HaveTheirPublishedSizes) {
  const std::map<std::string, double> billions = {{"gpt2", 0.1244},
                                                  {"gpt3-175b", 174.6},
                                                  {"meta-llama/Llama-3.1-8B", 8.03},
                                                  {"Qwen/Qwen2.5-0.5B", 0.494},
                                                  {"llama-3.1-405b", 405.85}};
  for (const auto& [name, expected] : billions) {
    double count = 0;
    for (const Parameter& each : build_model(known_model_config(name).value(), {}).parameters) {
      count += static_cast<double>(each.count());
    }
    EXPECT_NEAR(count / 1e9 / expected, 1, 1e-3) << name;
  }
  for (const std::string& name : known_model_names()) {
    EXPECT_GT(model_facts(known_model_config(name).value()).vocab, 30000) << name;
  }
  EXPECT_FALSE(known_model_config("gpt5"));
}

}  // namespace
}  // namespace plait
