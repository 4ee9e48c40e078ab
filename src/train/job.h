// What the user asks for. settings.h describes each field, and preflight.h fills in those left
// open.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/sync.h"
#include "compile/settings.h"
#include "train/launch.h"
#include "train/rate.h"

namespace plait {

// How often ZeRO 2 and 3 gather weights and reduce gradients.
enum class Gather : std::uint8_t { step, micro_batch };

// Those of ScheduleKind, and a search for an order.
enum class ScheduleName : std::uint8_t {
  naive,
  gpipe,
  one_f_one_b,
  interleaved,
  zero_bubble,
  automatic
};

enum class Reduction : std::uint8_t { all_reduce, parameter_server };

enum class OffloadTo : std::uint8_t { none, cpu, nvme };
enum class OffloadDepth : std::uint8_t { optimizer, gradients, weights, activations };

struct Job {
  std::optional<std::string> model;
  std::optional<std::string> revision;
  bool from_scratch = false;
  bool imports = false;
  std::vector<std::string> data;
  std::string out = "run";

  std::optional<std::string> text_column;
  std::optional<std::string> text_pair_column;
  std::optional<std::string> label_column;
  std::optional<std::string> prompt_column;
  std::optional<std::string> completion_column;
  std::optional<std::string> messages_column;
  std::vector<std::string> labels;
  std::optional<std::string> chat_template;
  std::optional<std::string> chat_date;

  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> epochs;
  std::int64_t batch = 8;
  std::optional<std::int64_t> seq;
  std::int64_t seed = 42;
  bool no_shuffle = false;
  bool no_pack = false;

  OptimizerKind optimizer = OptimizerKind::adamw;
  double lr = 5e-5;
  RateSchedule lr_schedule = RateSchedule::linear;
  std::int64_t warmup = 0;
  std::vector<double> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  double clip = 1;
  std::optional<DType> precision;
  std::optional<DType> moments;
  std::optional<double> dropout;
  std::vector<std::string> freeze;
  bool sync_batch_norm = false;

  std::optional<SyncKind> sync;
  std::optional<std::int64_t> islands;
  std::optional<std::int64_t> sync_every;
  std::optional<std::int64_t> sync_fragments;
  std::optional<std::int64_t> sync_overlap;
  std::optional<Compression> sync_compress;
  std::optional<double> outer_lr;
  std::optional<double> outer_momentum;

  std::optional<std::int64_t> lora_rank;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  std::vector<std::string> lora_targets;
  std::optional<std::string> adapter;

  std::vector<std::string> eval_data;
  std::optional<std::int64_t> hold_out;
  std::optional<std::int64_t> eval_every;
  bool keep_best = false;
  bool tensorboard = false;

  std::optional<std::int64_t> save_every;
  std::optional<std::int64_t> keep;
  bool no_save = false;
  bool blocking_saves = false;
  std::optional<DType> export_dtype;

  std::optional<DeviceKind> device;
  std::optional<std::int64_t> devices;
  std::optional<std::int64_t> threads;
  std::optional<TransportKind> transport;
  double timeout = Timeout().seconds;
  std::int64_t max_restarts = 0;
  bool lazy = false;
  std::vector<std::string> cluster;
  std::vector<std::string> planned;

  std::optional<std::int64_t> micro_batch;
  std::optional<std::int64_t> dp;
  std::optional<std::int64_t> tp;
  std::optional<std::int64_t> cp;
  std::optional<std::int64_t> pp;
  std::optional<bool> sequence_parallel;
  std::vector<std::int64_t> replica_rows;
  std::vector<std::int64_t> tp_shares;
  std::optional<ScheduleName> schedule;
  std::vector<std::string> order;
  std::optional<std::int64_t> virtual_stages;
  std::vector<std::int64_t> stage_layers;
  std::optional<Reduction> reduce;
  std::optional<std::int64_t> servers;

  std::optional<Bytes> memory;
  std::optional<std::int64_t> zero;
  std::optional<std::int64_t> shard_group;
  std::vector<std::int64_t> zero_shares;
  std::optional<Gather> gather;
  std::optional<Recompute> recompute;
  std::optional<std::int64_t> recompute_layers;
  std::optional<std::int64_t> tile;
  std::optional<OffloadTo> offload;
  std::optional<OffloadDepth> offload_depth;
  std::optional<std::string> offload_dir;

  bool operator==(const Job&) const = default;
};

}  // namespace plait
