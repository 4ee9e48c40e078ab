#include "train/agreement.h"

#include <algorithm>
#include <random>
#include <set>
#include <sstream>
#include <thread>

#include "base/random.h"
#include "comm/hosts.h"
#include "train/run_folder.h"
#include "train/settings.h"
#include "train/wording.h"

namespace plait {
namespace {

using namespace std::chrono_literals;

// A network file system may take a moment to show a new file.
constexpr auto folder_patience = 5s;

using Facts = std::map<std::string, std::string>;

Facts facts_of(const Identity& identity) {
  Facts facts = compared_part(identity);
  for (const auto token : recorded_stop_tokens(identity)) record_stop_token(facts, token);
  if (const auto adapter = recorded_adapter(identity)) record_adapter(facts, *adapter);
  return facts;
}

Facts facts_of(const PreparedRun& run) {
  // Paths count by what they hold, and the rest are each host's own, or only rank 0's concern.
  const std::set<std::string> may_differ = {
      "model",      "revision",      "data",        "eval-data",   "out",
      "adapter",    "chat-template", "cluster",     "threads",     "planned",
      "save-every", "keep",          "offload-dir", "tensorboard", "chat-date"};

  Facts facts = facts_of(run.identity);
  for (const Setting& setting : settings()) {
    if (!may_differ.contains(setting.name))
      facts["--" + setting.name] = join(setting.print(run.job), " ");
  }
  if (run.inputs.eval_data)
    facts["the evaluation data"] = run.inputs.eval_data->corpus().fingerprint();
  return facts;
}

std::string packed(const Facts& facts) {
  std::string message;
  for (const auto& [name, value] : facts) message += text("{1}{0}{2}{0}", '\0', name, value);
  return message;
}

Facts unpacked(const std::string& message) {
  Facts facts;
  std::istringstream fields(message);
  for (std::string name; std::getline(fields, name, '\0');) std::getline(fields, facts[name], '\0');
  return facts;
}

std::string differences(Facts theirs, Facts ours) {
  for (const auto& [name, value] : ours) theirs.try_emplace(name);
  std::vector<std::string> found;
  for (const auto& [name, value] : theirs) {
    if (value == ours[name]) continue;
    const auto shown = [](const std::string& one) { return one.empty() ? "none" : one; };
    found.push_back(text("{} ({} against {})", name, shown(excerpt(value, ours[name])),
                         shown(excerpt(ours[name], value))));
  }
  return join(found, ", ");
}

// Only hashes travel, unless they differ.
void require_same(const Facts& facts, Transport& transport, std::string_view advice) {
  const std::string message = packed(facts);
  const std::vector<std::string> hashes = transport.share(std::to_string(hash_text(message)));
  const auto odd = std::ranges::find_if(hashes, [&](auto& hash) { return hash != hashes[0]; });
  if (odd == hashes.end()) return;

  const auto rank = odd - hashes.begin();
  const bool speaks = transport.rank() == 0 || transport.rank() == rank;
  const std::vector<std::string> messages = transport.share(speaks ? message : "");
  const std::vector<std::string> hosts = transport.share(host_name());
  refuse("rank {} on {} differs from rank 0 on {} in {}; {}", rank, hosts[rank], hosts[0],
         differences(unpacked(messages[rank]), unpacked(messages[0])), advice);
}

void require_same_work(const Facts& facts, Transport& transport, std::string_view advice) {
  require_same({{"Plait's version", PLAIT_VERSION}}, transport, "install one version on all hosts");
  require_same(facts, transport, advice);
}

bool appears(const Path& file, const std::string& contents) {
  const auto deadline = std::chrono::steady_clock::now() + folder_patience;
  while (std::ranges::count(list_folder(file.parent_path()), file) == 0 ||
         read_text(file) != contents) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(100ms);
  }
  return true;
}

// If rank 0 has the folder.
void require_shared(const Path& folder, std::string_view name, Transport& transport) {
  const Path probe = folder / ".probe";
  std::string token;
  if (transport.rank() == 0 && std::filesystem::exists(folder)) {
    token = std::to_string(std::random_device()());
    write_text(probe, token);
  }
  token = transport.share(token).front();
  if (token.empty()) return;
  const std::vector<std::string> strangers =
      transport.share(appears(probe, token) ? "" : text("{} on {}", folder.string(), host_name()));
  if (transport.rank() == 0) remove_tree(probe);

  for (std::size_t rank = 0; rank < strangers.size(); ++rank) {
    if (strangers[rank].empty()) continue;
    refuse(
        "{} is not shared: rank {} does not see rank 0's files in {}, and all ranks write each "
        "checkpoint together; choose a folder that all hosts mount, or pass --no-save",
        name, rank, strangers[rank]);
  }
}

}  // namespace

void require_same_identity(const Identity& identity, Transport& transport) {
  require_same_work(facts_of(identity), transport, "give all ranks the same flags, model and data");
}

void require_same_job(const PreparedRun& run, Transport& transport) {
  require_same_work(
      facts_of(run), transport,
      "give all ranks the same job, model and data, and if their hosts differ, describe "
      "those with --cluster");
}

void require_shared_folder(const Job& job, Transport& transport) {
  const std::optional<LaunchedRank> launched = launched_rank();
  if (job.no_save || !launched || launched->launcher == Launcher::plait) return;

  // A link in the run's folder may lead to a disk that each host has for itself.
  const RunPaths paths{job.out};
  require_shared(paths.root, "--out", transport);
  require_shared(paths.checkpoints(), "checkpoints/ in --out", transport);
  if (job.keep_best) require_shared(paths.best(), "best/ in --out", transport);
}

void require_same_start(const Start& start, Transport& transport) {
  require_same({{"the last checkpoint's step", std::to_string(start.manifest.step)}}, transport,
               "put --out in a folder that all hosts mount");
}

}  // namespace plait
