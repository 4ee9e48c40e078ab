#include "base/attributes.h"

#include "base/error.h"

namespace plait {
namespace {

template <typename T>
const T& setting_of(const Attributes::Map& settings, std::string_view name) {
  const auto found = settings.find(name);
  if (found == settings.end()) fail("the attribute '{}' is missing", name);
  const T* setting = std::get_if<T>(&found->second);
  if (setting == nullptr) fail("the attribute '{}' has the wrong type", name);
  return *setting;
}

}  // namespace

bool Attributes::flag(std::string_view name) const {
  return settings_.contains(name) && setting_of<bool>(settings_, name);
}

std::int64_t Attributes::integer(std::string_view name) const {
  return setting_of<std::int64_t>(settings_, name);
}

double Attributes::number(std::string_view name) const {
  return setting_of<double>(settings_, name);
}

const std::string& Attributes::word(std::string_view name) const {
  return setting_of<std::string>(settings_, name);
}

const std::vector<double>& Attributes::numbers(std::string_view name) const {
  return setting_of<std::vector<double>>(settings_, name);
}

Attributes Attributes::with(const std::string& name, Setting setting) const {
  Attributes result = *this;
  result.settings_[name] = std::move(setting);
  return result;
}

}  // namespace plait
