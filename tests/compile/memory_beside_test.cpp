#include "compile/memory_beside.h"

#include <gtest/gtest.h>

#include "compile/footprint.h"
#include "compile/programs.h"

namespace plait {
namespace {

Graph llama(const std::vector<std::string>& frozen) {
  return build_model(config_of("llama", {.layers = 4, .vocab = 999}),
                     {.batch = 8, .seq = 64, .training = {.frozen = frozen}});
}

// What evaluation adds to a rank's footprint.
Bytes added_for(const Graph& model, const Strategy& strategy, bool is_late) {
  const Program step = compile(model, {}, strategy);
  const Program scoring = compile_scoring(model, strategy);
  return footprint_of(step, {}, {.scoring = &scoring, .adds_scoring_late = is_late}).total() -
         footprint_of(step, {}, {}).total();
}

TEST(MemoryBeside, ScoringFitsInTheBlockOfAStepThatTrainsAll) {
  for (const Offload offload : {Offload::none, Offload::optimizer, Offload::activations}) {
    for (const int zero : {0, 1, 3}) {
      const Strategy strategy{.mesh = {.dp = 2}, .zero = zero, .tiles = 2, .offload = offload};
      EXPECT_EQ(added_for(llama({}), strategy, /*is_late=*/true), 0);
    }
  }
}

// Where only the last norm learns, a step keeps next to nothing.
TEST(MemoryBeside, ABlockThatCanStillGrowAddsLessThanAnAnnex) {
  const Graph model = llama({"embed_tokens", "layers"});
  const Strategy strategy{.mesh = {.dp = 2}, .tiles = 2, .offload = Offload::activations};
  const Bytes early = added_for(model, strategy, /*is_late=*/false);
  EXPECT_GT(early, 0);
  EXPECT_LT(early, added_for(model, strategy, /*is_late=*/true));
}

}  // namespace
}  // namespace plait
