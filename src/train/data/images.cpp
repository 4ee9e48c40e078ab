#include "train/data/images.h"

#include <sys/stat.h>

#include <map>

#include "base/random.h"
#include "io/checksum.h"
#include "io/export.h"
#include "io/json.h"
#include "io/pretrained.h"
#include "models/config.h"
#include "train/data/cache.h"
#include "train/data/python.h"

namespace plait {
namespace {

// The model's type chooses the processor's class if its file does not.
CacheShelf shelf_for(const Path& model_folder, std::int64_t colors) {
  const Config config = Config::parse(read_model_config(model_folder));
  std::string settings = text("{} {}", config["model_type"].word(""), colors);
  for (const Path name : image_processor_files) {
    if (std::filesystem::exists(model_folder / name)) settings += read_text(model_folder / name);
  }
  return {"images", settings};
}

std::vector<std::string> call(const char* command, const Path& model_folder, std::int64_t colors) {
  return {command, "--model=" + model_folder.string(), text("--colors={}", colors)};
}

// By size and time, because reading every image on every start would take too long.
std::string stamp_of(const Path& image, const Path& source) {
  struct stat status{};
  if (::stat(image.c_str(), &status) < 0) {
    refuse("cannot read the image {} of {}: {}; a relative path starts in the data's folder",
           image.string(), source.string(), last_error());
  }
  if (!S_ISREG(status.st_mode)) {
    refuse("the image {} of {} is not a file; mend or remove it", image.string(), source.string());
  }
  return text("{} {} {} {}", image.string(), status.st_size, status.st_mtim.tv_sec,
              status.st_mtim.tv_nsec);
}

// `list` has a zero byte after each path.
void decode(const std::string& list, const Path& model_folder, const ImageFormat& format,
            const Path& out) {
  // Python deletes it, and failing that the cache does, as abandoned.
  const Path list_file = Path(out).replace_extension("list.partial");
  write_text(list_file, list);

  std::vector<std::string> arguments = call("decode-images", model_folder, format.colors);
  arguments.insert(arguments.end(), {"--list=" + list_file.string(), "--out=" + out.string()});
  write_image_file(out, format, [&] { PythonCall(arguments).next_line(); });
}

}  // namespace

ImageFormat image_format(const Path& model_folder, std::int64_t colors) {
  const Path entry =
      shelf_for(model_folder, colors).find_or_make("format.json", [&](const Path& to) {
        write_text(to, PythonCall(call("image-format", model_folder, colors)).next_line());
      });
  const auto read = [&](const Json& found) {
    ImageFormat format{.height = found.at("height"),
                       .width = found.at("width"),
                       .colors = static_cast<std::int32_t>(colors)};
    for (std::int64_t color = 0; color < colors; ++color) {
      format.scale.at(color) = found.at("scale").at(color);
      format.shift.at(color) = found.at("shift").at(color);
    }
    return format;
  };
  return read_json(entry, read, remake_entry);
}

std::string default_image_processor(const ImageFacts& image) {
  const std::vector halves(image.colors, 0.5);
  return json_file_text({{"image_processor_type", "ViTImageProcessor"},
                         {"size", {{"height", image.height}, {"width", image.width}}},
                         {"image_mean", halves},
                         {"image_std", halves}});
}

Images::Images(const Path& source, std::span<const std::string> names, const Path& model_folder,
               const ImageFacts& facts, const std::function<void(const Path&)>& on_decode) {
  const Path root = std::filesystem::canonical(
      std::filesystem::is_directory(source) ? source
                                            : std::filesystem::absolute(source).parent_path());

  std::map<std::string_view, std::int32_t> known = {{"", -1}};
  std::string list;
  std::uint64_t key = 0;
  for (const std::string& name : names) {
    const auto [image, is_new] = known.try_emplace(name, std::ssize(known) - 1);
    indices_.push_back(image->second);
    if (!is_new) continue;
    list += (root / name).string() + '\0';
    key = random_word(key, hash_text(stamp_of(root / name, source)));
  }
  if (list.empty()) return;

  const ImageFormat format = image_format(model_folder, facts.colors);
  const CacheShelf shelf = shelf_for(model_folder, facts.colors);
  const auto find = [&] {
    return shelf.find_or_make(text("{:016x}.images", key), [&](const Path& out) {
      if (on_decode) on_decode(source);
      decode(list, model_folder, format, out);
    });
  };
  const Path entry = find();
  try {
    file_.emplace(entry);
  } catch (const InputError&) {  // it is damaged, and is made again
    remove_tree(entry);
    file_.emplace(find());
  }
}

Image Images::of_document(std::int64_t document) const {
  const std::int32_t index = indices_[document];
  return index < 0 ? Image{} : Image{.file = &*file_, .index = index};
}

std::uint64_t Images::checksum() const {
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(indices_)));
  return random_word(checksum.value(), file_ ? file_->checksum() : 0);
}

}  // namespace plait
