#include "io/pretrained.h"

#include "io/export.h"
#include "io/scratch.h"

namespace plait {
namespace {

// A tensor whose elements all have one value.
struct Stored {
  std::string name;
  float value = 0;
  std::vector<std::int64_t> shape = {5, 3};
};

class PretrainedTest : public ScratchTest {
 protected:
  void store(const std::vector<Stored>& tensors, DType dtype = DType::fp32) {
    std::vector<Parameter> shapes;
    shapes.reserve(tensors.size());
    for (const Stored& tensor : tensors) {
      shapes.push_back({.name = tensor.name, .stored_shape = tensor.shape});
    }
    TensorSetWriter writer(folder, "model", shapes, dtype);
    writer.create();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      writer.write(tensors[i].name, 0, std::vector<float>(shapes[i].count(), tensors[i].value));
    }
    writer.finish();
  }

  [[nodiscard]] PretrainedWeights open(const Path& name = "") const {
    return {folder / name, parameters, "transformer."};
  }

  // The last element of each parameter, or -1 for a new one.
  [[nodiscard]] std::vector<float> loaded(const Path& name = "") const {
    const PretrainedWeights weights = open(name);
    std::vector<float> values(parameters.size(), -1);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (weights.has(parameters[i])) weights.read(parameters[i], 14, std::span(&values[i], 1));
    }
    return values;
  }

  [[nodiscard]] testing::AssertionResult refused(
      std::initializer_list<std::string_view> parts) const {
    return says(parts, [&] { std::ignore = open(); });
  }

  std::vector<Parameter> parameters = {
      {.name = "transformer.wte.weight", .aliases = {"lm_head.weight"}, .stored_shape = {5, 3}},
      {.name = "transformer.h.0.LayerNorm.weight", .stored_shape = {5, 3}},
      {.name = "score.LayerNorm.bias", .stored_shape = {5, 3}, .may_be_new = true}};
};

TEST_F(PretrainedTest, FindsNamesUnderAnyWrapper) {
  for (const std::string prefix :
       {"", "transformer.", "module.transformer.", "_orig_mod.transformer.",
        "_orig_mod.module.transformer.", "module._orig_mod.", "transformer._orig_mod."}) {
    store({{prefix + "wte.weight", 1},
           {prefix + "h.0.LayerNorm.weight", 2},
           {prefix + "h.0.attn.bias", 9, {1, 1, 7, 7}}});
    EXPECT_EQ(loaded(), (std::vector<float>{1, 2, -1})) << prefix;
  }
}

TEST_F(PretrainedTest, KnowsGammaAndBeta) {
  store({{"wte.weight", 1}, {"h.0.LayerNorm.gamma", 2}, {"score.LayerNorm.beta", 3}}, DType::fp16);
  EXPECT_EQ(loaded(), (std::vector<float>{1, 2, 3}));
  EXPECT_EQ(open().dtype(), DType::fp16);
}

TEST_F(PretrainedTest, TakesATiedWeightFromEitherNameIfTheyAgree) {
  const Stored norm{"h.0.LayerNorm.weight", 2};
  store({{"lm_head.weight", 4}, norm});
  EXPECT_EQ(loaded()[0], 4);
  store({{"lm_head.weight", 5}, {"wte.weight", 5}, norm});
  EXPECT_EQ(loaded()[0], 5);
  store({{"lm_head.weight", 5}, {"wte.weight", 6}, norm});
  EXPECT_TRUE(refused({"lm_head.weight", "tie_word_embeddings"}));
}

TEST_F(PretrainedTest, RefusesWeightsThatDoNotFit) {
  store({{"wte.weight"}});
  EXPECT_TRUE(refused({"lacks", "transformer.h.0.LayerNorm.weight"}));
  store({{"wte.weight", 0, {3, 5}}, {"h.0.LayerNorm.weight"}});
  EXPECT_TRUE(refused({"wte.weight", "[3, 5]", "[5, 3]"}));

  store({{"wte.weight"}, {"h.0.LayerNorm.weight"}});
  std::string quantized = read_text(folder / "model.safetensors");
  put("model.safetensors", quantized.replace(quantized.find("F32"), 3, "I32"));
  EXPECT_TRUE(refused({"as I32"}));
}

TEST_F(PretrainedTest, NewWordsStartAsTheMeanOfTheOld) {
  parameters.resize(1);
  const std::vector<Parameter> two_words = {{.name = "wte.weight", .stored_shape = {2, 3}}};
  TensorSetWriter writer(folder, "model", two_words, DType::fp32);
  writer.create();
  writer.write("wte.weight", 0, std::vector<float>{1, 2, 3, 3, 6, 9});
  writer.finish();
  EXPECT_TRUE(refused({"[2, 3]", "[5, 3]"}));

  write_stored_changes(folder, {.stored_vocab = 2});
  std::vector<float> values(7);
  open().read(parameters[0], 4, values);
  EXPECT_EQ(values, (std::vector<float>{6, 9, 2, 4, 6, 2, 4}));
  EXPECT_EQ(loaded()[0], 6);
}

TEST_F(PretrainedTest, AHeadForOtherClassesStartsAfresh) {
  store({{"wte.weight", 1}, {"h.0.LayerNorm.weight", 2}, {"score.LayerNorm.bias", 3, {2, 3}}});
  EXPECT_TRUE(refused({"score.LayerNorm.bias"}));
  write_stored_changes(folder, {.other_classes = true});
  EXPECT_EQ(loaded(), (std::vector<float>{1, 2, -1}));
}

TEST_F(PretrainedTest, SaysWhatAFolderLacks) {
  EXPECT_TRUE(says({"no config.json"}, [&] { read_model_config(folder); }));
  EXPECT_TRUE(refused({"--from-scratch"}));
}

TEST_F(PretrainedTest, AnExportReplacesTheOlderOneOnlyAtItsCommit) {
  put("source/config.json", R"({"architectures": ["Bare"], "torch_dtype": "float32", "n": 1e-05})");
  for (const char* name : {"generation_config.json", "tokenizer.json", "pytorch_model.bin",
                           "additional_chat_templates/tools.jinja", "modeling.py"}) {
    put(Path("source") / name, name);
  }
  put("run/model/model-00001-of-00002.safetensors", "");
  put("run/model/README.md", "the user's own");

  ExportWriter writer({.source = folder / "source",
                       .destination = folder / "run/model",
                       .architecture = "WithHead",
                       .dtype = DType::bf16},
                      parameters);
  writer.begin();
  for (const Parameter& parameter : parameters) writer.write(parameter, 14, std::vector{257.0F});
  writer.finish();
  EXPECT_EQ(names_in(folder / "run/model"),
            (Names{"README.md", "model-00001-of-00002.safetensors"}));
  writer.commit();

  EXPECT_EQ(names_in(folder / "run"), Names{"model"});
  EXPECT_EQ(names_in(folder / "run/model"),
            (Names{"README.md", "additional_chat_templates", "config.json",
                   "generation_config.json", "model.safetensors", "tokenizer.json"}));
  EXPECT_EQ(read_text(folder / "run/model/README.md"), "the user's own");
  EXPECT_EQ(read_text(folder / "run/model/tokenizer.json"), "tokenizer.json");
  EXPECT_EQ(loaded("run/model"), (std::vector<float>{256, 256, 256}));
  EXPECT_EQ(read_model_config(folder / "run/model"), R"({
  "architectures": [
    "WithHead"
  ],
  "dtype": "bfloat16",
  "n": 1e-05,
  "torch_dtype": "bfloat16"
}
)");
}

}  // namespace
}  // namespace plait
