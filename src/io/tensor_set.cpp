#include "io/tensor_set.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "io/json.h"

namespace plait {
namespace {

constexpr std::int64_t chunk_elements = 1 << 20;

bool overflows_fp16(float value) {
  constexpr float least_infinite = 65520;  // after rounding
  return std::abs(value) >= least_infinite;
}

std::string single_name(std::string_view stem) { return text("{}.safetensors", stem); }
std::string index_name(std::string_view stem) { return text("{}.safetensors.index.json", stem); }

// The names of the tensors in each shard.
std::map<std::string, std::vector<std::string>> read_index(const Path& path) {
  return read_json(path, [](const Json& index) {
    std::map<std::string, std::vector<std::string>> shards;
    for (const auto& [name, shard] : index.at("weight_map").get_ref<const Json::object_t&>()) {
      shards[shard.get<std::string>()].push_back(name);
    }
    return shards;
  });
}

// A tensor is never split, so one above the limit has a shard to itself.
std::vector<TensorShapes> group_into_shards(std::span<const Parameter> parameters, DType dtype,
                                            Bytes limit) {
  std::vector<TensorShapes> groups(1);
  Bytes filled = 0;
  for (const Parameter& parameter : parameters) {
    const Bytes size = parameter.count() * size_of(dtype);
    if (filled > 0 && filled + size > limit) {
      groups.emplace_back();
      filled = 0;
    }
    groups.back().push_back({parameter.name, parameter.stored_shape, parameter.integer_type});
    filled += size;
  }
  return groups;
}

}  // namespace

bool has_tensor_set(const Path& folder, std::string_view stem) {
  return std::filesystem::exists(folder / single_name(stem)) ||
         std::filesystem::exists(folder / index_name(stem));
}

bool is_in_tensor_set(const Path& file, std::string_view stem) {
  const std::string name = file.filename();
  const std::string shard = text("{0}-{1}-of-{1}.safetensors", stem, "+([0-9])");
  return name == single_name(stem) || name == index_name(stem) ||
         ::fnmatch(shard.c_str(), name.c_str(), FNM_EXTMATCH) == 0;
}

TensorSetReader::TensorSetReader(const Path& folder, std::string_view stem) {
  const Path single = folder / single_name(stem);
  const Path index = folder / index_name(stem);

  // Where there are both, transformers too takes the single file.
  if (std::filesystem::exists(single) || !std::filesystem::exists(index)) {
    tensors_ = read_safetensors_header(files_.emplace_back(single, File::Mode::read));
    for (const auto& [name, tensor] : tensors_) file_of_[name] = 0;
    return;
  }

  for (const auto& [shard, names] : read_index(index)) {
    if (Path(shard).has_parent_path()) {
      refuse("{} names the shard {}, which is outside its folder", index.string(), shard);
    }
    if (!std::filesystem::exists(folder / shard)) {
      refuse("{} names the shard {}, which is missing; download or copy it into {}", index.string(),
             shard, folder.string());
    }

    StoredTensors stored =
        read_safetensors_header(files_.emplace_back(folder / shard, File::Mode::read));
    for (const std::string& name : names) {
      if (!stored.contains(name)) {
        refuse("{} places '{}' in {}, which lacks it; download or save the model again",
               index.string(), name, shard);
      }
      tensors_.insert(stored.extract(name));
      file_of_[name] = files_.size() - 1;
    }
  }
}

void TensorSetReader::read(std::string_view name, std::int64_t begin,
                           std::span<float> values) const {
  const auto file = file_of_.find(name);
  if (file == file_of_.end()) fail("there is no stored tensor '{}'", name);
  read_elements(files_[file->second], tensors_.at(file->first), begin, values);
}

TensorSetWriter::TensorSetWriter(Path folder, std::string_view stem,
                                 std::span<const Parameter> parameters, DType dtype,
                                 Bytes shard_limit)
    : folder_(std::move(folder)), stem_(stem) {
  const std::vector<TensorShapes> groups = group_into_shards(parameters, dtype, shard_limit);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const std::string shard_stem =
        groups.size() == 1 ? stem_ : text("{}-{:05}-of-{:05}", stem, i + 1, groups.size());
    shards_.push_back(
        {.name = single_name(shard_stem), .layout = lay_out_safetensors(groups[i], dtype)});
    for (const TensorShape& tensor : groups[i]) shard_of_[tensor.name] = i;
  }
}

Bytes TensorSetWriter::size() const {
  Bytes total = shards_.size() > 1 ? std::ssize(index()) : 0;
  for (const Shard& shard : shards_) total += shard.layout.size;
  return total;
}

std::string TensorSetWriter::index() const {
  Json result;
  Bytes total = 0;
  for (const Shard& shard : shards_) {
    total += shard.layout.size - std::ssize(shard.layout.header);
    for (const auto& [name, tensor] : shard.layout.tensors) result["weight_map"][name] = shard.name;
  }
  result["metadata"]["total_size"] = total;
  return json_file_text(result);
}

void TensorSetWriter::create() const {
  for (const Shard& shard : shards_) {
    File file(folder_ / shard.name, File::Mode::create);
    file.write(0, std::as_bytes(std::span(shard.layout.header)));
    file.resize(shard.layout.size);
    file.finish();
  }
  if (shards_.size() > 1) write_text(folder_ / index_name(stem_), index());
}

void TensorSetWriter::write(std::string_view name, std::int64_t begin,
                            std::span<const float> values) {
  const auto found = shard_of_.find(name);
  if (found == shard_of_.end()) fail("{} has no place for '{}'", folder_.string(), name);

  Shard& shard = shards_[found->second];
  const StoredTensor& tensor = shard.layout.tensors.at(found->first);
  if (tensor.dtype() == DType::fp16 && std::ranges::any_of(values, overflows_fp16)) {
    refuse("{} has values too large for fp16; export the model in bf16 or fp32", name);
  }
  if (!shard.file) shard.file.emplace(folder_ / shard.name, File::Mode::update);
  write_elements(*shard.file, tensor, begin, values);
}

void TensorSetWriter::copy(const Parameter& parameter, const WeightReader& read) {
  std::vector<float> chunk;
  for (std::int64_t begin = 0; begin < parameter.count(); begin += chunk_elements) {
    chunk.resize(std::min(chunk_elements, parameter.count() - begin));
    read(parameter, begin, chunk);
    write(parameter.name, begin, chunk);
  }
}

void TensorSetWriter::finish() {
  for (Shard& shard : shards_) {
    if (shard.file) shard.file->finish();
    shard.file.reset();
  }
}

}  // namespace plait
