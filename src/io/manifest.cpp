#include "io/manifest.h"

#include <charconv>

#include "io/checksum.h"
#include "io/json.h"

namespace plait {
namespace {

constexpr std::int64_t checkpoint_version = 2;

constexpr std::string_view seal_key = R"("checksum": ")";
constexpr std::size_t seal_digits = 16;

std::string hexadecimal(std::uint64_t number) { return text("{:016x}", number); }

std::uint64_t from_hexadecimal(const std::string& digits) {
  std::uint64_t number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  return number;
}

// The manifest's own checksum is that of its text, with zeros in its place.
std::string sealed(std::string contents) {
  const std::size_t key = contents.find(seal_key);
  if (key == std::string::npos) return {};
  const std::size_t digits = key + seal_key.size();

  contents.replace(digits, seal_digits, seal_digits, '0');
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(contents)));
  return contents.replace(digits, seal_digits, hexadecimal(checksum.value()));
}

template <typename Read>
auto read_sealed(const Path& checkpoint, Read read) {
  std::string contents;
  try {
    contents = read_text(checkpoint / manifest_name);
  } catch (const InputError& error) {
    throw DamagedCheckpoint(checkpoint, error.what());
  }

  try {
    const Json stored = Json::parse(contents);
    const std::int64_t version = stored.at("version");
    const bool has_seal = version == checkpoint_version || stored.contains("checksum");
    if (has_seal && sealed(contents) != contents) {
      throw DamagedCheckpoint(checkpoint, text("{} does not match its checksum", manifest_name));
    }
    if (version < 1 || version > checkpoint_version) {
      refuse("{} is a checkpoint of version {}, and this Plait reads up to {}; upgrade Plait",
             checkpoint.string(), version, checkpoint_version);
    }
    return read(stored);
  } catch (const Json::exception& error) {
    throw DamagedCheckpoint(checkpoint, text("{}: {}", manifest_name, cause_of(error)));
  }
}

}  // namespace

void write_manifest(const Path& checkpoint, const Manifest& manifest, const Checksums& checksums) {
  Json stored;
  stored["version"] = checkpoint_version;
  stored["checksum"] = hexadecimal(0);
  stored["step"] = manifest.step;
  stored["updates"] = manifest.updates;
  if (!manifest.island_updates.empty()) stored["island_updates"] = manifest.island_updates;
  stored["loss_scale"] = manifest.loss_scale;
  stored["steps_at_scale"] = manifest.steps_at_scale;
  stored["data"]["epoch"] = manifest.data.epoch;
  stored["data"]["row"] = manifest.data.row;
  stored["job"] = manifest.job;
  stored["tensors"] = Json::object();
  for (const auto& [slot, tensors] : checksums) {
    for (const auto& [name, sum] : tensors) stored["tensors"][slot][name] = hexadecimal(sum);
  }
  write_text(checkpoint / manifest_name, sealed(json_file_text(stored)));
}

Manifest read_manifest(const Path& checkpoint) {
  return read_sealed(checkpoint, [](const Json& stored) {
    Manifest manifest;
    stored.at("step").get_to(manifest.step);
    stored.at("updates").get_to(manifest.updates);
    if (stored.contains("island_updates"))
      stored.at("island_updates").get_to(manifest.island_updates);
    stored.at("loss_scale").get_to(manifest.loss_scale);
    stored.at("steps_at_scale").get_to(manifest.steps_at_scale);
    stored.at("data").at("epoch").get_to(manifest.data.epoch);
    stored.at("data").at("row").get_to(manifest.data.row);
    stored.at("job").get_to(manifest.job);
    return manifest;
  });
}

Checksums read_checksums(const Path& checkpoint) {
  return read_sealed(checkpoint, [](const Json& stored) {
    Checksums checksums;
    if (stored.at("version") == 1) return checksums;
    for (const auto& [slot, tensors] : stored.at("tensors").items()) {
      for (const auto& [name, sum] : tensors.items()) checksums[slot][name] = from_hexadecimal(sum);
    }
    return checksums;
  });
}

}  // namespace plait
