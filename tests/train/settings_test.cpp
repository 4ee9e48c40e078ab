#include "train/settings.h"

#include <gtest/gtest.h>

#include "support/messages.h"

namespace plait {
namespace {

std::string refusal_of(const Flags& flags) {
  return message_of<InputError>([&] { with_flags({}, flags); });
}

TEST(Settings, FlagsReachTheirFields) {
  const Job job = with_flags({}, {{"lr", {"3e-4"}},
                                  {"steps", {"1e4"}},
                                  {"betas", {"0", "0.95"}},
                                  {"no-pack", {"true"}},
                                  {"schedule", {"zero-bubble"}},
                                  {"precision", {"fp16"}},
                                  {"stage-layers", {"0", "7"}}});
  const Job expected = {.steps = 10000,
                        .no_pack = true,
                        .lr = 3e-4,
                        .betas = {0, 0.95},
                        .precision = DType::fp16,
                        .schedule = ScheduleName::zero_bubble,
                        .stage_layers = {0, 7}};
  EXPECT_TRUE(job == expected);
}

TEST(Settings, ValuesOutOfRangeAreRefusedByName) {
  const std::vector<std::pair<std::string, Words>> cases = {
      {"lr", {"nan"}},     {"lr", {"inf"}},         {"lr", {"-1e-3"}},
      {"lr", {"1e39"}},    {"lr", {"0,001"}},       {"eps", {"0"}},
      {"dropout", {"1"}},  {"betas", {"0.9"}},      {"betas", {"0.9", "1"}},
      {"batch", {"0"}},    {"batch", {"2.5"}},      {"batch", {"8", "9"}},
      {"steps", {"-1"}},   {"steps", {"nan"}},      {"steps", {"99999999999999999999"}},
      {"warmup", {"-1"}},  {"keep", {"0"}},         {"model", {""}},
      {"no-pack", {"no"}}, {"precision", {"int64"}}};
  for (const auto& [name, words] : cases) {
    EXPECT_TRUE(refusal_of({{name, words}}).starts_with("--" + name + " ")) << name << words[0];
  }
}

TEST(Settings, UnknownNamesSuggestTheNearest) {
  const std::map<std::string, std::string> meant = {{"stpes", "steps"},
                                                    {"batch-size", "batch"},
                                                    {"learning_rate", "lr"},
                                                    {"warmup_steps", "warmup"},
                                                    {"LR", "lr"},
                                                    {"microbatch", "micro-batch"},
                                                    {"epoch", "epochs"}};
  for (const auto& [typed, name] : meant) {
    EXPECT_TRUE(mentions(refusal_of({{typed, {"1"}}}), "did you mean --" + name + "?"));
  }
  EXPECT_TRUE(mentions(refusal_of({{"optimizer", {"adam"}}}), "did you mean adamw?"));
}

TEST(Settings, SizesTakeTheUsualUnits) {
  const auto bytes = [](const char* size) { return with_flags({}, {{"memory", {size}}}).memory; };
  EXPECT_EQ(bytes("22GiB"), Bytes{22} << 30);
  EXPECT_EQ(bytes("1.5 gb"), 1'500'000'000);
  EXPECT_EQ(bytes("512M"), 512 << 20);
  for (const char* size : {"22", "-1GiB", "1GiBs", "nanGB", "GiB"}) {
    EXPECT_TRUE(mentions(refusal_of({{"memory", {size}}}), "such as 22GiB"));
  }
}

TEST(Settings, ADateMustBeInTheCalendar) {
  EXPECT_EQ(with_flags({}, {{"chat-date", {"2024-02-29"}}}).chat_date, "2024-02-29");
  for (const char* date : {"2025-02-29", "2025-13-01", "2025-1-1", "0000-01-01", "2025--1-01",
                           "2025/01/01", "26 Jul 2024", ""}) {
    EXPECT_TRUE(mentions(refusal_of({{"chat-date", {date}}}), "must be a date such as")) << date;
  }
}

TEST(Settings, AnotherSyncMethodDropsTheSettingsOfTheOld) {
  const Job diloco = {.sync = SyncKind::diloco, .sync_every = 5, .outer_lr = 0.5};
  const Job local_sgd = {.sync = SyncKind::local_sgd, .sync_every = 5};
  EXPECT_TRUE(with_flags(diloco, {{"sync", {"local-sgd"}}}) == local_sgd);
  EXPECT_TRUE(with_flags(diloco, {{"sync", {"step"}}}) == Job{.sync = SyncKind::step});
}

TEST(Settings, AFlagDropsWhatFollowedFromTheOldValue) {
  const Job resolved = {.steps = 40, .epochs = 2, .devices = 4, .dp = 4};
  EXPECT_FALSE(with_flags(resolved, {{"epochs", {"3"}}}).steps);
  EXPECT_FALSE(with_flags(resolved, {{"steps", {"50"}}}).epochs);
  EXPECT_FALSE(with_flags(resolved, {{"devices", {"3"}}}).dp);
  EXPECT_FALSE(with_flags(resolved, {{"dp", {"3"}}}).devices);
  EXPECT_EQ(with_flags(resolved, {{"tp", {"2"}}}).devices, 4);
  EXPECT_FALSE(with_flags(resolved, {{"batch", {"3"}}}).steps);
}

TEST(Settings, ANewLayoutDropsTheKeysThatWouldContradictIt) {
  const Flags before = {
      {"replica-rows", {"3", "1"}}, {"order", {"F0 B0", "F0 B0"}}, {"zero", {"3"}},
      {"gather", {"step"}},         {"offload", {"cpu"}},          {"offload-depth", {"weights"}}};
  const Flags now = {{"pp", {"3"}}, {"zero", {"1"}}, {"offload", {"none"}}};
  EXPECT_TRUE(with_flags(with_flags({}, before), now) == with_flags({}, now));
}

TEST(Settings, ADefaultGoesWithWhatItFollowedFrom) {
  const auto resolved = [](const Job& asked) {
    Job job = with_flags(asked, {{"lora-alpha", {"16"}}, {"export-dtype", {"bf16"}}});
    note_planned(job, asked);
    return job;
  };
  const Job run = resolved({.lora_rank = 8});
  EXPECT_EQ(with_flags(run, {{"lora-rank", {"64"}}}).lora_alpha, std::nullopt);
  EXPECT_EQ(with_flags(run, {{"model", {"other"}}}).export_dtype, std::nullopt);

  const Job moved = with_flags(run, {{"devices", {"4"}}});
  EXPECT_EQ(moved.lora_alpha, 16);
  EXPECT_EQ(moved.export_dtype, DType::bf16);
  EXPECT_EQ(with_flags(moved, {{"lora-rank", {"64"}}}).lora_alpha, std::nullopt);

  for (const Job& chosen :
       {resolved({.lora_rank = 8, .lora_alpha = 16}), with_flags(run, {{"lora-alpha", {"16"}}})}) {
    EXPECT_EQ(with_flags(chosen, {{"lora-rank", {"64"}}}).lora_alpha, 16);
  }
}

TEST(Settings, ANewLayoutDropsTheDefaultsOfAFinishedRun) {
  const Job resolved = {
      .devices = 1,
      .threads = 8,
      .transport = TransportKind::nccl,
      .planned = {"devices", "threads", "transport", "micro-batch", "dp", "virtual-stages"},
      .micro_batch = 8,
      .dp = 1,
      .virtual_stages = 1};
  const Flags flags = {{"pp", {"2"}}, {"schedule", {"interleaved"}}, {"device", {"cpu"}}};
  const Job expected = {.device = DeviceKind::cpu, .pp = 2, .schedule = ScheduleName::interleaved};
  EXPECT_TRUE(with_flags(resolved, flags) == expected);
  EXPECT_EQ(with_flags(resolved, {{"steps", {"9"}}}).micro_batch, 8);
  EXPECT_EQ(with_flags({.micro_batch = 8}, flags).micro_batch, 8);
}

}  // namespace
}  // namespace plait
