// A cluster as a versioned TOML file. docs/planning.md lists the keys.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "plan/cluster.h"

namespace plait {

// Both refuse a faulty description with its file, line and cause.
Cluster read_cluster_file(const std::filesystem::path& path);
Cluster parse_cluster_file(std::string_view contents, const std::filesystem::path& path);

// Writes every figure, so that the file means the same if the catalogue changes.
std::string to_toml(const Cluster& cluster);

}  // namespace plait
