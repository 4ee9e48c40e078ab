// What a new file or folder takes over from the older one whose place it is about to take.
#pragma once

#include <functional>

#include "io/file.h"

namespace plait {

// Its owner, group, mode and access list, as far as this user and the file system allow. So what
// was private stays private. Does nothing if `older` is absent or a link.
void inherit_access(const Path& older, const Path& fresh);

// What the user has added to a folder, such as a model card or a git repository. The files that
// both have inherit their access.
void inherit_files(const Path& older, const Path& fresh,
                   const std::function<bool(const Path&)>& is_outdated);

}  // namespace plait
