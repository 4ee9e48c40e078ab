// What tests of files share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/error.h"
#include "io/file.h"

namespace plait {

// Gives each test a folder of its own.
class ScratchTest : public testing::Test {
 protected:
  ScratchTest() {
    std::string name = testing::TempDir() + "plait-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) fail("cannot create {}: {}", name, last_error());
    folder = name;
  }
  ~ScratchTest() override { std::filesystem::remove_all(folder); }

  Path put(const Path& name, std::string_view contents) {
    make_folder((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << contents;
    return folder / name;
  }

  Path folder;
};

using Names = std::vector<std::string>;

inline Names names_in(const Path& folder) {
  Names names;
  for (const Path& path : list_folder(folder)) names.push_back(path.filename().string());
  return names;
}

// Whether `action` throws an `Error` whose message has all the `parts`.
template <typename Error = InputError>
testing::AssertionResult says(std::initializer_list<std::string_view> parts,
                              const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return testing::AssertionFailure() << "'" << part << "' is not in: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace plait
