// A rank that fails in a step is named with its host and its instruction.
#include <gtest/gtest.h>

#include "comm/threads.h"
#include "compile/compile.h"
#include "models/model.h"
#include "runtime/executor.h"
#include "support/configs.h"
#include "support/messages.h"

namespace plait {
namespace {

TEST(AFailedRank, IsNamedWithItsInstruction) {
  const Graph model = build_model(config_of("gpt2", {}), {.batch = 2, .seq = 2});
  const Program program = compile(model, {}, {.mesh = {.dp = 2}});

  const HostArray zeros = {.shape = {1, 2}, .values = {0, 0}};
  const MicroBatch rows = {{"tokens", zeros},
                           {"positions", zeros},
                           {"labels", zeros},
                           {"spans", {.shape = {1, 2, 2}, .values = {0, 2, 0, 2}}},
                           {"noise", {.shape = {1}, .values = {0}}}};
  const std::string message = message_of<RunError>([&] {
    run_on_threads(2, {}, [&](Device& device, Transport& transport) {
      Executor executor(program, device, transport);
      if (transport.rank() == 1) executor.step({&rows, 1}, {.labels = 4});  // rank 0 deserts it
    });
  });

  EXPECT_TRUE(message.starts_with("rank 1: rank 0 left its group")) << message;
  EXPECT_TRUE(mentions(message, " [host " + host_name() + ", instruction `wait "));
  EXPECT_TRUE(message.ends_with("  # all_reduce`]")) << message;
}

}  // namespace
}  // namespace plait
