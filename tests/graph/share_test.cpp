#include "graph/share.h"

#include <gtest/gtest.h>

namespace plait {
namespace {

Ranges held(const Dim& dim, Axes split, const Mesh& mesh, const Place& place, int rotation = 0) {
  return share_of({dim}, {.split = {split}, .rotation = rotation}, mesh, place)[0];
}

TEST(Share, SizesNeedNotDivide) {
  const Dim vocab{.name = role::vocab, .size = 50257};
  EXPECT_EQ(held(vocab, {Axis::tp}, {.tp = 2}, {.tp = 0}), (Ranges{{0, 25129}}));
  EXPECT_EQ(held(vocab, {Axis::tp}, {.tp = 2}, {.tp = 1}), (Ranges{{25129, 50257}}));
  EXPECT_EQ(held({role::batch, 2}, {Axis::dp}, {.dp = 3}, {.dp = 2}), Ranges{});
}

TEST(Share, ContextRanksGetAnEarlyAndALateStretch) {
  const Dim seq{.name = role::seq, .size = 12};
  EXPECT_EQ(held(seq, {Axis::cp}, {.cp = 3}, {.cp = 0}), (Ranges{{0, 2}, {10, 12}}));
  EXPECT_EQ(held(seq, {Axis::cp}, {.cp = 3}, {.cp = 2}), (Ranges{{4, 8}}));
  EXPECT_EQ(held(seq, {Axis::cp}, {.cp = 3}, {.cp = 0}, 1), (Ranges{{4, 8}}));

  // Every rank then has the same number of pairs of query and visible key.
  for (int cp = 0; cp < 3; ++cp) {
    std::int64_t pairs = 0;
    for (const Range& range : held(seq, {Axis::cp}, {.cp = 3}, {.cp = cp})) {
      for (std::int64_t query = range.begin; query < range.end; ++query) pairs += query + 1;
    }
    EXPECT_EQ(pairs, 12 * 13 / 2 / 3);
  }
}

TEST(Share, InnerAxesSplitTheOuterOnesShare) {
  EXPECT_EQ(held({role::seq, 12}, {Axis::cp, Axis::tp}, {.cp = 2, .tp = 3}, {.tp = 1}),
            (Ranges{{2, 3}, {9, 10}}));
}

TEST(Share, ARankHoldsTheKvHeadsThatItsQueriesRead) {
  const Dim kv{.name = role::kv_heads, .size = 3, .readers = 3};
  EXPECT_EQ(held(kv, {Axis::tp}, {.tp = 2}, {.tp = 0}), (Ranges{{0, 2}}));
  EXPECT_EQ(held(kv, {Axis::tp}, {.tp = 2}, {.tp = 1}), (Ranges{{1, 3}}));
  EXPECT_TRUE(shares_overlap({kv}, {.split = {{Axis::tp}}}, {.tp = 2}));
  EXPECT_FALSE(shares_overlap({kv}, {.split = {{Axis::tp}}}, {.tp = 3}));
}

TEST(Share, EveryElementHasExactlyOneOwner) {
  const Mesh mesh{.pp = 3, .dp = 2, .cp = 2, .tp = 4};
  const std::vector<int> holders = {0, 2};
  const std::vector<std::pair<Shape, Layout>> cases = {
      {{{role::kv_heads, 2, 7}, {"embed", 5}}, {.split = {{Axis::tp}, {}}}},
      {{{"embed", 5}, {"qkv", 3}, {role::heads, 7}, {"d", 2}}, {.split = {{}, {}, {Axis::tp}, {}}}},
      {{{"embed", 5}}, {.split = {{}}}},
  };

  for (const auto& [shape, layout] : cases) {
    std::vector<int> owners(element_count(shape));
    for (const Place& place : places_along(mesh, {}, axes_of(mesh))) {
      if (place.pp == 1) continue;
      const Range owned = owned_elements(shape, layout, mesh, place, holders);
      for (const auto& stretch : stretches_of(shape, share_of(shape, layout, mesh, place), owned)) {
        for (std::int64_t i = stretch.global.begin; i < stretch.global.end; ++i) ++owners.at(i);
      }
    }
    EXPECT_EQ(owners, std::vector<int>(owners.size(), 1));
  }
}

TEST(Mesh, TensorParallelPeersAreNeighbours) {
  const Mesh mesh{.pp = 2, .dp = 3, .cp = 2, .tp = 2};
  EXPECT_EQ(place_of(mesh, 1), (Place{.tp = 1}));
  EXPECT_EQ(place_of(mesh, 12), (Place{.pp = 1}));
  for (int rank = 0; rank < 24; ++rank) EXPECT_EQ(rank_at(mesh, place_of(mesh, rank)), rank);
}

}  // namespace
}  // namespace plait
