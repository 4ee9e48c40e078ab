#include "models/freeze.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace plait {
namespace {

std::string_view without(std::string_view prefix, std::string_view name) {
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

bool is_under(const Parameter& parameter, std::string prefix, std::string_view base_prefix) {
  if (!prefix.ends_with('.')) prefix += '.';
  const auto matches = [&](const std::string& name) {
    const std::string path = name + '.';
    return path.starts_with(prefix) || without(base_prefix, path).starts_with(prefix);
  };
  return matches(parameter.name) || std::ranges::any_of(parameter.aliases, matches);
}

std::string outer_parts(const Graph& model, std::string_view base_prefix) {
  std::set<std::string> parts;
  for (const Parameter& parameter : model.parameters) {
    const std::size_t start = parameter.name.starts_with(base_prefix) ? base_prefix.size() : 0;
    parts.insert(parameter.name.substr(0, parameter.name.find('.', start)));
  }
  return join(std::vector(parts.begin(), parts.end()), ", ");
}

}  // namespace

void freeze(Graph& model, std::span<const std::string> prefixes, std::string_view base_prefix) {
  for (const std::string& prefix : prefixes) {
    bool found = false;
    for (Parameter& parameter : model.parameters) {
      if (is_under(parameter, prefix, base_prefix)) found = parameter.frozen = true;
    }
    if (!found) {
      refuse("--freeze {} is no part of the model; name some of {}, or a part within one", prefix,
             outer_parts(model, base_prefix));
    }
  }

  const auto is_trained = [](const Parameter& each) { return !each.frozen && !each.statistic; };
  if (!prefixes.empty() && std::ranges::none_of(model.parameters, is_trained)) {
    refuse("--freeze {} leaves nothing to train; freeze less", join(prefixes, " "));
  }
}

bool has_batch_statistics(const Graph& model) {
  return std::ranges::any_of(model.parameters, [](const Parameter& parameter) {
    return parameter.statistic && !parameter.frozen;
  });
}

}  // namespace plait
