// The listings in docs/architecture.md are what the passes print.
#include <gtest/gtest.h>

#include <fstream>

#include "compile/passes.h"
#include "graph/ops.h"
#include "graph/text.h"
#include "support/messages.h"

namespace plait {
namespace {

Graph small_model() {
  const Dim batch{role::batch, 4};
  const Dim seq{role::seq, 8};
  const Dim embed{"embed", 6};
  const Dim mlp{role::mlp, 9};

  Builder model;
  const Value words = model.parameter({.name = "words"}, {.shape = {{role::vocab, 11}, embed}});
  const Value up = model.parameter({.name = "up"}, {.shape = {embed, mlp}});
  const Value down = model.parameter({.name = "down"}, {.shape = {mlp, embed}});

  Value x = embedding(model.input("tokens", {DType::int64, {batch, seq}}), words);
  model.next_block();
  x = matmul(activate(matmul(x, up), Activation::relu), down);
  model.next_block();
  const Value labels = model.input("labels", {DType::int64, {batch, seq}});
  return model.finish({{"loss", head_loss(x, words, std::nullopt, labels)}});
}

std::string all_listings() {
  const Strategy strategy{.mesh = {.pp = 2, .dp = 2, .tp = 2}, .micro_batches = 2};
  std::string listings;
  const auto show = [&](Graph graph) {
    listings += to_text(graph);
    return graph;
  };

  Graph graph = show(small_model());
  graph = show(differentiate(split_head(graph, strategy.mesh.tp)));
  graph = show(add_optimizer(graph, {.kind = OptimizerKind::sgd}));
  graph = show(shard(assign_stages(graph, strategy), strategy));
  graph = reuse_buffers(insert_sends(overlap(fuse(graph), strategy), strategy.mesh.pp));

  const Schedule schedule = make_schedule(strategy);
  return listings + to_text(schedule) + to_text(add_lifetimes(unroll(graph, strategy, schedule)));
}

TEST(Walkthrough, ShowsRealListings) {
  const std::string listings = all_listings();
  std::ifstream page(PLAIT_DOCS "/architecture.md");
  int shown = 0;
  bool is_listing = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("```")) {
      is_listing = line == "```text";
    } else if (is_listing && !line.ends_with("...")) {
      ASSERT_TRUE(mentions(listings, line + "\n"));
      ++shown;
    }
  }
  EXPECT_GT(shown, 30);
}

}  // namespace
}  // namespace plait
