#include "io/safetensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <tuple>

#include "io/json.h"

namespace plait {
namespace {

constexpr Bytes length_size = 8;
constexpr std::uint64_t header_limit = 100'000'000;  // the format's own

struct ElementType {
  std::string_view name;
  Bytes size;
  std::optional<DType> dtype;
};

// Those without a DType occur as buffers beside the weights.
constexpr auto element_types = std::to_array<ElementType>({
    {"F32", 4, DType::fp32},
    {"BF16", 2, DType::bf16},
    {"F16", 2, DType::fp16},
    {"F64", 8},
    {"F8_E4M3", 1},
    {"F8_E5M2", 1},
    {"F8_E8M0", 1},
    {"BOOL", 1},
    {"I8", 1},
    {"U8", 1},
    {"I16", 2},
    {"U16", 2},
    {"I32", 4},
    {"U32", 4},
    {"I64", 8},
    {"U64", 8},
    {"C64", 8},
});

const ElementType* find_type(std::string_view name) {
  const auto* found = std::ranges::find(element_types, name, &ElementType::name);
  return found == element_types.end() ? nullptr : found;
}

[[noreturn]] void refuse_file(const File& file, const std::string& cause) {
  refuse("{} is not a sound safetensors file: {}; download or save it again", file.path().string(),
         cause);
}

// Nothing unless `entry[key]` is a list of integers from 0 to 2^63 - 1.
std::optional<std::vector<std::int64_t>> sizes_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<std::int64_t> sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<std::int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<std::int64_t>());
  }
  return sizes;
}

// Nothing if it overflows.
std::optional<Bytes> byte_count(std::span<const std::int64_t> shape, Bytes element_size) {
  Bytes product = element_size;
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(product, size, &product)) return std::nullopt;
  }
  return product;
}

StoredTensor parse_entry(const File& file, const std::string& name, const Json& entry, Range data) {
  const auto shape = sizes_at(entry, "shape");
  const auto offsets = sizes_at(entry, "data_offsets");
  if (!shape || !offsets || offsets->size() != 2 || !entry.contains("dtype") ||
      !entry["dtype"].is_string()) {
    refuse_file(file, text("'{}' lacks a valid dtype, shape or data_offsets", name));
  }

  const auto& type_name = entry["dtype"].get_ref<const std::string&>();
  const ElementType* type = find_type(type_name);
  if (type == nullptr) refuse_file(file, text("'{}' has the unknown type {}", name, type_name));

  const Range bytes{.begin = offsets->front(), .end = offsets->back()};
  if (byte_count(*shape, type->size) != bytes.size()) {
    refuse_file(file, text("'{}' has {} bytes, which does not fit {} {}", name, bytes.size(),
                           type_name, shape_text(*shape)));
  }
  if (bytes.end > data.size()) {
    refuse_file(file, text("it is truncated, {} bytes before the end of '{}'",
                           bytes.end - data.size(), name));
  }
  return {.type = type_name,
          .shape = *shape,
          .bytes = {.begin = data.begin + bytes.begin, .end = data.begin + bytes.end}};
}

void require_exact_cover(const File& file, const StoredTensors& tensors, Range data) {
  std::vector<std::tuple<Bytes, Bytes, std::string_view>> extents;
  for (const auto& [name, tensor] : tensors) {
    extents.emplace_back(tensor.bytes.begin, tensor.bytes.end, name);
  }
  std::ranges::sort(extents);

  Bytes covered = data.begin;
  for (const auto& [begin, end, name] : extents) {
    if (begin < covered) refuse_file(file, text("'{}' overlaps another tensor", name));
    if (begin > covered) refuse_file(file, text("there is a gap before '{}'", name));
    covered = end;
  }
  if (covered != data.end) {
    refuse_file(file, text("its last {} bytes belong to no tensor", data.end - covered));
  }
}

std::string read_header_text(const File& file) {
  const Bytes size = file.size();
  if (size < length_size) refuse_file(file, text("it is truncated to {} bytes", size));

  const std::string first = file.read_text(0, length_size);
  if (first == "version ") {
    refuse("{} is a Git LFS pointer and holds no weights; run `git lfs pull` in its folder",
           file.path().string());
  }

  std::uint64_t length = 0;
  std::memcpy(&length, first.data(), length_size);
  if (length > header_limit) refuse_file(file, text("its header claims {} bytes", length));
  if (length > size - length_size) refuse_file(file, "it is truncated within its header");
  return file.read_text(length_size, static_cast<Bytes>(length));
}

Bytes element_size(const StoredTensor& tensor) { return find_type(tensor.type)->size; }

// Where elements [begin, begin + count) start in the file.
Bytes offset_of(const File& file, const StoredTensor& tensor, std::int64_t begin,
                std::int64_t count) {
  const bool is_readable = tensor.dtype() || tensor.has_integers();
  if (!is_readable || begin < 0 || begin + count > tensor.bytes.size() / element_size(tensor)) {
    fail("{}: a tensor of {} {} has no floating-point elements {} to {}", file.path().string(),
         tensor.type, shape_text(tensor.shape), begin, begin + count);
  }
  return tensor.bytes.begin + (begin * element_size(tensor));
}

// The format is little-endian, so a short integer is the start of a long one.
void widen_integers(const File& file, const StoredTensor& tensor, const std::byte* from,
                    std::span<float> values) {
  const Bytes size = element_size(tensor);
  const bool is_signed = tensor.type.starts_with('I');
  for (float& value : values) {
    const bool is_negative = is_signed && std::to_integer<int>(from[size - 1]) >= 128;
    std::int64_t number = is_negative ? -1 : 0;
    std::memcpy(&number, from, size);
    value = static_cast<float>(number);
    if (static_cast<long double>(value) != number || (number < 0) != is_negative) {
      refuse("{} holds the integer {}, and Plait holds buffers in fp32, which lacks it",
             file.path().string(), number);
    }
    from += size;
  }
}

void narrow_integers(std::span<const float> values, Bytes size, std::byte* to) {
  for (const float value : values) {
    const std::int64_t number = std::llround(value);
    std::memcpy(to, &number, size);
    to += size;
  }
}

}  // namespace

std::optional<DType> StoredTensor::dtype() const {
  const ElementType* found = find_type(type);
  return found == nullptr ? std::nullopt : found->dtype;
}

bool StoredTensor::has_integers() const {
  return type == "BOOL" || type.starts_with('I') || type.starts_with('U');
}

std::string shape_text(std::span<const std::int64_t> shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += text("{}{}", sizes.empty() ? "" : ", ", size);
  return text("[{}]", sizes);
}

StoredTensors read_safetensors_header(const File& file) {
  const std::string header_text = read_header_text(file);
  const Json header = Json::parse(header_text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse_file(file, "its header is not a JSON object");

  const Range data{.begin = length_size + std::ssize(header_text), .end = file.size()};
  StoredTensors tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") tensors[name] = parse_entry(file, name, entry, data);
  }
  require_exact_cover(file, tensors, data);
  return tensors;
}

SafetensorsLayout lay_out_safetensors(TensorShapes shapes, DType dtype) {
  const std::string usual(std::ranges::find(element_types, dtype, &ElementType::dtype)->name);
  for (TensorShape& tensor : shapes) {
    if (tensor.own_type.empty()) tensor.own_type = usual;
    if (find_type(tensor.own_type) == nullptr) fail("safetensors has no type {}", tensor.own_type);
  }

  // The format allows no gaps, so only this order keeps all elements aligned.
  std::ranges::stable_sort(shapes, std::greater(), [](const TensorShape& tensor) {
    return find_type(tensor.own_type)->size;
  });

  SafetensorsLayout layout;
  Json header;
  header["__metadata__"]["format"] = "pt";  // transformers asks for it
  for (const auto& [name, shape, type] : shapes) {
    const Range bytes{.begin = layout.size,
                      .end = layout.size + byte_count(shape, find_type(type)->size).value()};
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {bytes.begin, bytes.end}}};
    layout.tensors[name] = {.type = type, .shape = shape, .bytes = bytes};
    layout.size = bytes.end;
  }

  // Spaces pad the header, so that readers which map the file find its elements aligned.
  std::string header_text = header.dump();
  const std::int64_t length = round_up(std::ssize(header_text), length_size);
  header_text.resize(length, ' ');
  layout.header = std::string(reinterpret_cast<const char*>(&length), length_size) + header_text;

  const Bytes data_begin = length_size + length;
  layout.size += data_begin;
  for (auto& [name, tensor] : layout.tensors) {
    tensor.bytes.begin += data_begin;
    tensor.bytes.end += data_begin;
  }
  return layout;
}

void read_elements(const File& file, const StoredTensor& tensor, std::int64_t begin,
                   std::span<float> values) {
  const Bytes offset = offset_of(file, tensor, begin, std::ssize(values));
  if (tensor.dtype() == DType::fp32) {
    file.read(offset, std::as_writable_bytes(values));
    return;
  }
  std::vector<std::byte> stored(values.size() * element_size(tensor));
  file.read(offset, stored);
  if (tensor.has_integers()) {
    widen_integers(file, tensor, stored.data(), values);
  } else {
    widen(stored.data(), *tensor.dtype(), values);
  }
}

void write_elements(File& file, const StoredTensor& tensor, std::int64_t begin,
                    std::span<const float> values) {
  const Bytes offset = offset_of(file, tensor, begin, std::ssize(values));
  if (tensor.dtype() == DType::fp32) {
    file.write(offset, std::as_bytes(values));
    return;
  }
  std::vector<std::byte> stored(values.size() * element_size(tensor));
  if (tensor.has_integers()) {
    narrow_integers(values, element_size(tensor), stored.data());
  } else {
    narrow(values, *tensor.dtype(), stored.data());
  }
  file.write(offset, stored);
}

}  // namespace plait
