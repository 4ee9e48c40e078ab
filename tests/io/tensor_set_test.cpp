#include "io/tensor_set.h"

#include <numeric>
#include <thread>

#include "io/scratch.h"

namespace plait {
namespace {

using Floats = std::vector<float>;

std::string safetensors(const std::string& header, std::string_view data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data);
}

std::string entry(std::string_view name, std::string_view type, std::string_view shape,
                  std::string_view offsets) {
  return text(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, type, shape,
              offsets);
}

Floats counting(std::int64_t count, float first) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class TensorSetTest : public ScratchTest {
 protected:
  // Three ranks write a third of each tensor at once.
  void write(DType dtype, Bytes shard_limit) {
    TensorSetWriter(folder, "model", parameters, dtype, shard_limit).create();
    std::vector<std::jthread> ranks(3);
    for (int rank = 0; rank < 3; ++rank) {
      ranks[rank] = std::jthread([=, this] {
        TensorSetWriter writer(folder, "model", parameters, dtype, shard_limit);
        for (const Parameter& parameter : parameters) {
          const Range part = even_part({.end = parameter.count()}, rank, 3);
          writer.write(parameter.name, part.begin, counting(part.size(), part.begin + 0.5));
        }
        writer.finish();
      });
    }
  }

  void open() const { const TensorSetReader reader(folder, "model"); }

  std::vector<Parameter> parameters = {{.name = "z", .stored_shape = {7, 11}},
                                       {.name = "a", .stored_shape = {2}},
                                       {.name = "m", .stored_shape = {13}}};
};

TEST_F(TensorSetTest, ReadsAnyRangeOfWhatRanksWroteTogether) {
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    for (const Bytes limit : {default_shard_limit, Bytes{64}}) {
      remove_tree(folder);
      make_folder(folder);
      write(dtype, limit);

      const TensorSetReader reader(folder, "model");
      for (const Parameter& parameter : parameters) {
        Floats values(parameter.count() - 1);
        reader.read(parameter.name, 1, values);
        EXPECT_EQ(values, counting(parameter.count() - 1, 1.5));
        EXPECT_EQ(reader.tensors().at(parameter.name).shape, parameter.stored_shape);
        EXPECT_EQ(reader.tensors().at(parameter.name).dtype(), dtype);
        EXPECT_THROW(reader.read(parameter.name, 2, values), RunError);
      }

      Bytes total = 0;
      for (const Path& file : list_folder(folder)) total += std::filesystem::file_size(file);
      EXPECT_EQ(TensorSetWriter(folder, "model", parameters, dtype, limit).size(), total);
    }
  }
}

TEST_F(TensorSetTest, IgnoresAStrayFileAndNamesAMissingShard) {
  write(DType::fp32, 64);
  EXPECT_EQ(names_in(folder),
            (Names{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                   "model.safetensors.index.json"}));

  put("model-00003-of-00002.safetensors", "junk");
  open();
  remove_tree(folder / "model-00002-of-00002.safetensors");
  EXPECT_TRUE(says({"model-00002-of-00002.safetensors", "missing"}, [&] { open(); }));
}

TEST_F(TensorSetTest, RefusesABadIndex) {
  write(DType::fp32, 64);
  for (const auto& [index, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"weight_map": {"z")", "damaged"},
           {R"({"weights": {}})", "weight_map"},
           {R"({"weight_map": {"z": "../other.safetensors"}})", "outside its folder"},
           {R"({"weight_map": {"a": "model-00001-of-00002.safetensors"}})", "lacks it"}}) {
    put("model.safetensors.index.json", index);
    EXPECT_TRUE(says({"index.json", cause}, [&] { open(); }));
  }
}

TEST_F(TensorSetTest, ReadsAFileFromElsewhere) {
  // 1.5 and -2 in fp16, unaligned behind a mask, with an empty tensor between.
  put("model.safetensors",
      safetensors(text(R"({{"__metadata__":{{}},{},{},{}}})", entry("mask", "BOOL", "", "0,1"),
                       entry("none", "F32", "0,3", "1,1"), entry("half", "F16", "2", "1,5")),
                  std::string_view("\x01\x00\x3E\x00\xC0", 5)));
  Floats values(2);
  TensorSetReader(folder, "model").read("half", 0, values);
  EXPECT_EQ(values, (Floats{1.5, -2}));
}

TEST_F(TensorSetTest, RefusesEveryTruncation) {
  write(DType::bf16, default_shard_limit);
  const std::string whole = read_text(folder / "model.safetensors");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    put("model.safetensors", whole.substr(0, size));
    ASSERT_TRUE(says({"model.safetensors", "truncated"}, [&] { open(); })) << size;
  }
}

TEST_F(TensorSetTest, RefusesUnsoundHeaders) {
  const auto file = [](const std::string& entries) {
    return safetensors("{" + entries + "}", "12345678");
  };
  for (const auto& [contents, cause] : std::vector<std::pair<std::string, std::string>>{
           {std::string(64, '\xFF'), "header claims"},
           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
           {safetensors("[]", ""), "not a JSON object"},
           {safetensors(std::string(50'000, '['), ""), "not a JSON object"},
           {file(R"("a":3)"), "lacks a valid"},
           {file(entry("a", "F32", "-2", "0,8")), "lacks a valid"},
           {file(entry("a", "F32", "2.0", "0,8")), "lacks a valid"},
           {file(entry("a", "F32", "2", "0,18446744073709551615")), "lacks a valid"},
           {file(entry("a", "F31", "2", "0,8")), "unknown type F31"},
           {file(entry("a", "F32", "3", "0,8")), "does not fit"},
           {file(entry("a", "F32", "2", "8,0")), "does not fit"},
           {file(entry("a", "F32", "4611686018427387906", "0,8")), "does not fit"},
           {file(entry("a", "F32", "2", "0,8") + "," + entry("b", "F32", "1", "4,8")), "overlaps"},
           {file(entry("a", "F32", "1", "4,8")), "gap"},
           {file(entry("a", "F32", "1", "0,4")), "belong to no tensor"}}) {
    put("model.safetensors", contents);
    EXPECT_TRUE(says({"model.safetensors", cause}, [&] { open(); })) << cause;
  }
}

}  // namespace
}  // namespace plait
