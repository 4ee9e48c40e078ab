// libFuzzer's way into the readers of stored files. Whatever a file holds, its reader must either
// read it or refuse it: any other exception, and anything that a sanitizer sees, is a finding.
//
//   FUZZ_READER  safetensors, index, manifest or tokens
//   FUZZ_FOLDER  a copy of a checkpoint, into which each input is written
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include "io/checkpoint.h"
#include "io/token_file.h"

namespace plait {
namespace {

// Without a flush, which would take most of the time.
Path put(const Path& path, std::string_view contents) {
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

std::uint64_t checksum_of(std::string_view bytes) {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(bytes)));
  return checksum.value();
}

void read_tensors(const Path& folder, std::string_view stem) {
  const TensorSetReader reader(folder, stem);
  for (const auto& [name, tensor] : reader.tensors()) {
    if (!tensor.dtype()) continue;
    std::vector<float> values(tensor.bytes.size() / size_of(*tensor.dtype()));
    reader.read(name, 0, values);
  }
}

void read_safetensors(const Path& folder, std::string_view contents) {
  put(folder / "input.safetensors", contents);
  read_tensors(folder, "input");
}

void read_index(const Path& folder, std::string_view contents) {
  put(folder / "input.safetensors.index.json", contents);
  read_tensors(folder, "input");
}

// These two put the checksum right, or no input would get past it.
void read_checkpoint(const Path& folder, std::string_view input) {
  std::string contents(input);
  constexpr std::string_view key = R"("checksum": ")";
  if (const std::size_t at = contents.find(key); at != std::string::npos) {
    contents.replace(at + key.size(), 16, 16, '0');
    contents.replace(at + key.size(), 16, text("{:016x}", checksum_of(contents)));
  }
  put(folder / manifest_name, contents);
  read_manifest(folder);
  verify_checkpoint(folder);
}

void read_tokens(const Path& folder, std::string_view input) {
  std::string contents(input);
  if (contents.size() >= sizeof(std::uint64_t)) {
    const std::size_t body = contents.size() - sizeof(std::uint64_t);
    const std::uint64_t sum = checksum_of(std::string_view(contents).substr(0, body));
    std::memcpy(&contents[body], &sum, sizeof sum);
  }

  const TokenFile file(put(folder / "input.tokens", contents));
  for (std::int64_t index = 0; index < file.documents(); ++index) {
    const Document document = file.document(index);
    for (const Tokens part :
         {document.ids, document.labels, document.token_types, document.source}) {
      const std::vector<Token> touched(part.begin(), part.end());
    }
  }
}

}  // namespace
}  // namespace plait

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace plait;
  static const auto read = std::map<std::string, void (*)(const Path&, std::string_view)>{
      {"safetensors", read_safetensors},
      {"index", read_index},
      {"manifest", read_checkpoint},
      {"tokens", read_tokens}}.at(std::getenv("FUZZ_READER"));
  try {
    read(std::getenv("FUZZ_FOLDER"), {reinterpret_cast<const char*>(data), size});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
