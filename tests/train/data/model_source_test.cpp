// From what --model names to a folder.
#include "train/data/model_source.h"

#include "train/data/data_test.h"

namespace plait {
namespace {

using ModelSourceTest = DataTest;

TEST_F(ModelSourceTest, ResolvesAModelsFolderWithoutPython) {
  const auto refused_model = [](const ModelSource& source, std::string_view cause) {
    return says({source.model, cause}, [&] { resolve_model(source); });
  };
  EXPECT_EQ(resolve_model({.model = folder / "model"}), folder / "model");
  EXPECT_TRUE(refused_model({.model = folder / "modle"}, "no such folder"));
  EXPECT_TRUE(refused_model({.model = folder / "model/config.json"}, "is a file"));
  EXPECT_TRUE(refused_model({.model = folder / "model", .revision = "v2"}, "--revision"));
}

TEST_F(ModelSourceTest, FindsANameInTheHubsCacheWhileOffline) {
  const std::string commit(40, 'a');
  put("hub/models--owner--name/refs/v2", commit);
  const Path config = put(text("hub/models--owner--name/snapshots/{}/config.json", commit), "{}");
  ::setenv("HF_HUB_CACHE", (folder / "hub").c_str(), 1);
  ::setenv("HF_HUB_OFFLINE", "1", 1);
  allow_python();

  EXPECT_TRUE(std::filesystem::equivalent(
      resolve_model({.model = "owner/name", .revision = "v2", .weights = false}),
      config.parent_path()));
  EXPECT_TRUE(
      says({"no safetensors"}, [] { resolve_model({.model = "owner/name", .revision = "v2"}); }));
}

}  // namespace
}  // namespace plait
