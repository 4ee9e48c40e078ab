#include "train/settings.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "base/error.h"
#include "train/setting_kinds.h"
#include "train/wording.h"

namespace plait {
namespace {

// A field of Job holds one value, perhaps one, or a list.
template <typename T>
std::vector<T> values_of(const T& field) {
  return {field};
}

template <typename T>
std::vector<T> values_of(const std::optional<T>& field) {
  return field ? std::vector<T>{*field} : std::vector<T>{};
}

template <typename T>
std::vector<T> values_of(const std::vector<T>& field) {
  return field;
}

template <typename Field, typename Kind>
Setting row(const char* name, Field Job::* field, const Kind& kind, const char* help) {
  constexpr bool is_list = std::is_same_v<Field, std::vector<decltype(kind.parse(name))>>;

  const auto parse = [=](Job& job, const Words& words) {
    if constexpr (is_list) {
      (job.*field).clear();
      for (const std::string& word : words) (job.*field).push_back(kind.parse(word));
    } else {
      if (words.size() != 1) refuse("takes one value, not {}", words.size());
      job.*field = kind.parse(words.front());
    }
  };
  const auto print = [=](const Job& job) {
    Words words;
    for (const auto& value : values_of(job.*field)) words.push_back(kind.print(value));
    return words;
  };
  return {.name = name,
          .help = help,
          .placeholder = kind.placeholder(),
          .is_list = is_list,
          .quoted = Kind::quoted,
          .parse = parse,
          .reset = [=](Job& job) { job.*field = Job{}.*field; },
          .print = print};
}

// The setting takes exactly two values.
Setting pair(Setting setting) {
  setting.parse = [parse = setting.parse](Job& job, const Words& words) {
    if (words.size() != 2) refuse("takes two values, not {}", words.size());
    parse(job, words);
  };
  return setting;
}

Setting defining(Setting setting) {
  setting.defines_job = true;
  return setting;
}

std::vector<Setting> make_table() {
  const WholeNumber count;
  const WholeNumber ranks{.most = 32768};
  const Number fraction{.below_one = true};
  const Choice<DType> dtype{{.names = {"fp32", "bf16", "fp16"}}};

  std::vector<Setting> table;
  const auto group = [&](std::string_view title, std::vector<Setting> rows) {
    for (Setting& setting : rows) {
      setting.group = title;
      setting.is_layout = title.starts_with("Layout") || title.starts_with("Memory");
      table.push_back(std::move(setting));
    }
  };

  // clang-format off
  group("Model and data", {
    row("model", &Job::model, Text{"NAME|DIR"}, "a name on the Hugging Face Hub, or a folder"),
    row("revision", &Job::revision, Text{"R"}, "a branch, tag or commit on the Hub"),
    defining(row("from-scratch", &Job::from_scratch, Switch{},
                 "start from random weights; config.json is enough")),
    row("import", &Job::imports, Switch{}, "import the model through torch.export even if it is built in"),
    row("data", &Job::data, Text{"PATH"}, 
        "text, JSON, CSV, TSV, Parquet or images: files, folders, globs or hf:NAME"),
    row("out", &Job::out, Text{"DIR"}, "the run's folder; the same command resumes it"),
  });

  const Text column{"NAME"};
  group("Rows, whose usual columns are recognized without these", {
    row("text-column", &Job::text_column, column, "a text to learn or to classify"),
    row("text-pair-column", &Job::text_pair_column, column, "a classifier's second text"),
    row("label-column", &Job::label_column, column, "its class; none keeps a masked LM one"),
    row("prompt-column", &Job::prompt_column, column, "a prompt, which is read but not learned"),
    row("completion-column", &Job::completion_column, column, "its answer"),
    row("messages-column", &Job::messages_column, column, "a chat"),
    row("labels", &Job::labels, Text{"NAME"},
        "a classifier's classes, in order (default: the model's, or else the data's)"),
    row("chat-template", &Job::chat_template, Text{"T"},
        "chatml, a Jinja file or a chat model to take it from; or own or none"),
    row("chat-date", &Job::chat_date, Date{},
        "for a template that writes the date (default: the day of tokenizing)"),
  });

  group("Steps", {
    row("steps", &Job::steps, count, "the length of the run in optimizer steps"),
    row("epochs", &Job::epochs, count, "or in passes over the data (default: 1)"),
    defining(row("batch", &Job::batch, count, "sequences in a step, over all ranks")),
    defining(row("seq", &Job::seq, WholeNumber{.most = 1 << 24},
                 "most tokens in a sequence (default: 1024, or the model's limit)")),
    defining(row("seed", &Job::seed, WholeNumber{0, std::numeric_limits<std::int64_t>::max()},
                 "decides new weights, dropout and the order of rows")),
    defining(row("no-shuffle", &Job::no_shuffle, Switch{}, "take rows in the order of the files")),
    defining(row("no-pack", &Job::no_pack, Switch{}, "give each document a row of its own")),
  });

  group("Optimizer", {
    defining(row("optimizer", &Job::optimizer, Choice<OptimizerKind>{{.names = {"adamw", "sgd"}}},
                 "as PyTorch's")),
    defining(row("lr", &Job::lr, Number{}, "the peak learning rate")),
    defining(row("lr-schedule", &Job::lr_schedule,
                 Choice<RateSchedule>{{.names = {"constant", "linear", "cosine"}}},
                 "the rate after the warm-up")),
    defining(row("warmup", &Job::warmup, WholeNumber{.least = 0}, "steps in which the rate rises")),
    defining(pair(row("betas", &Job::betas, fraction, "AdamW's two decay rates"))),
    defining(row("eps", &Job::eps, Number{.may_be_zero = false}, "AdamW's epsilon")),
    defining(row("weight-decay", &Job::weight_decay, Number{}, "spares biases and norms")),
    defining(row("clip", &Job::clip, Number{}, "the largest gradient norm; 0 for no limit")),
    defining(row("precision", &Job::precision, dtype,
                 "of the computation (default: bf16 on GPUs that have it, else fp32)")),
    defining(row("moments", &Job::moments, Choice<DType>{{.names = {"fp32", "bf16"}}},
                 "AdamW's; bf16 saves 4 bytes a parameter, and rounds stochastically")),
    defining(row("dropout", &Job::dropout, fraction, "overrides every dropout rate of the model")),
    defining(row("freeze", &Job::freeze, Text{"PREFIX"},
                 "parts of the model to leave as they are, such as vision_tower")),
    defining(row("sync-batch-norm", &Job::sync_batch_norm, Switch{},
                 "take batch norm's statistics over all replicas, and not on each")),
  });

  group(sync_group, {
    defining(row("sync", &Job::sync, Choice<SyncKind>{{.names = {"step", "local-sgd", "diloco"}}},
                 "sum gradients every step (the default), or let islands train apart")),
    defining(row("islands", &Job::islands, WholeNumber{.most = 512},
                 "copies of the model, each on an equal part of dp (default: dp / shard-group)")),
    defining(row("sync-every", &Job::sync_every, count, "steps between rounds (default: 100)")),
    defining(row("sync-fragments", &Job::sync_fragments, count,
                 "send the model in N parts, at different steps (default: 1)")),
    defining(row("sync-overlap", &Job::sync_overlap, WholeNumber{.least = 0},
                 "steps behind which a part travels (default: 1 with fragments, else 0)")),
    defining(row("sync-compress", &Job::sync_compress,
                 Choice<Compression>{{.names = {"none", "bf16", "int8"}}},
                 "what is rounded off is sent in the next round")),
    defining(row("outer-lr", &Job::outer_lr, Number{.may_be_zero = false},
                 "DiLoCo's outer rate (default: 0.7)")),
    defining(row("outer-momentum", &Job::outer_momentum, fraction,
                 "and its Nesterov momentum (default: 0.9)")),
  });

  group("LoRA, which trains an adapter and freezes the model", {
    defining(row("lora-rank", &Job::lora_rank, WholeNumber{.most = 1 << 16}, "the adapter's rank")),
    defining(row("lora-alpha", &Job::lora_alpha, Number{.may_be_zero = false},
                 "scales it by alpha / rank (default: twice the rank)")),
    defining(row("lora-dropout", &Job::lora_dropout, fraction, "on its inputs (default: 0)")),
    defining(row("lora-targets", &Job::lora_targets, Text{"NAME"},
                 "layers such as q_proj (default: all linear layers of the blocks)")),
    row("adapter", &Job::adapter, Text{"DIR"}, "start from this adapter, in place of a new one"),
  });

  group("Evaluation", {
    row("eval-data", &Job::eval_data, Text{"PATH"}, "data to evaluate on, in the forms of --data"),
    defining(row("hold-out", &Job::hold_out, count,
                 "or the last N documents of --data, which are then not trained on")),
    row("eval-every", &Job::eval_every, count,
        "steps between evaluations (default: an epoch); the last step has one too"),
    row("keep-best", &Job::keep_best, Switch{}, "keep the checkpoint with the least loss in best/"),
    row("tensorboard", &Job::tensorboard, Switch{}, "write curves to tensorboard/"),
  });

  group("Saving", {
    row("save-every", &Job::save_every, count,
        "steps between checkpoints (default: about ten minutes)"),
    row("keep", &Job::keep, count, "checkpoints to keep (default: 2, or all with --save-every)"),
    row("no-save", &Job::no_save, Switch{}, "write neither checkpoints nor the model"),
    row("blocking-saves", &Job::blocking_saves, Switch{},
        "wait for each checkpoint, instead of writing it behind the next steps"),
    row("export-dtype", &Job::export_dtype, dtype, "of the exported weights (default: the source model's)"),
  });

  group("Devices", {
    row("device", &Job::device, Choice<DeviceKind>{{.names = {"cpu", "cuda"}}},
        "(default: cuda if there is a GPU)"),
    row("devices", &Job::devices, ranks, "ranks to start on this host (default: all GPUs, or dp*tp*cp*pp)"),
    row("threads", &Job::threads, WholeNumber{.most = 4096},
        "CPU threads for each rank (default: its share of the cores)"),
    row("transport", &Job::transport, Choice<TransportKind>{{.names = {"threads", "mpi", "nccl"}}},
        "(default: nccl for cuda, mpi for cpu)"),
    row("timeout", &Job::timeout, Number{.may_be_zero = false},
        "seconds after which a stopped or stalled rank ends the job"),
    row("max-restarts", &Job::max_restarts, WholeNumber{.least = 0},
        "times to resume by itself after a failure, on the devices that are left"),
    row("lazy", &Job::lazy, Switch{}, "for tests: delay transfers and poison freed memory"),
    row("cluster", &Job::cluster, Text{"NAME|FILE"},
        "the hardware to plan for, such as 4x8xH100 (default: this machine)"),
    row("planned", &Job::planned, Text{"KEY"},
        "in a run's job.toml: what Plait chose, and chooses again if flags bear on it"),
  });

  group("Layout, which never changes the result; the planner chooses what is left out", {
    row("micro-batch", &Job::micro_batch, count, "most sequences that a rank processes at once"),
    row("dp", &Job::dp, ranks, "data-parallel replicas"),
    row("tp", &Job::tp, ranks, "tensor-parallel ranks"),
    row("cp", &Job::cp, ranks, "context-parallel ranks"),
    row("pp", &Job::pp, ranks, "pipeline ranks"),
    row("sequence-parallel", &Job::sequence_parallel, Switch{},
        "with --tp, also split norms and residuals by length"),
    row("schedule", &Job::schedule,
        Choice<ScheduleName>{{.names = {"naive", "gpipe", "1f1b", "interleaved", "zero-bubble", "auto"}}},
        "the pipeline's order of work; auto searches for one"),
    row("order", &Job::order, Text{"TASKS"}, "or each pipeline rank's own, such as 'F0 F1 B0 B1'"),
    row("virtual-stages", &Job::virtual_stages, ranks,
        "stages on each pipeline rank"),
    row("stage-layers", &Job::stage_layers, WholeNumber{.least = 0},
        "the layers in each stage (default: balanced by cost)"),
    row("replica-rows", &Job::replica_rows, WholeNumber{.least = 0},
        "each replica's share of a batch, for unequal devices"),
    row("tp-shares", &Job::tp_shares, count,
        "each tensor-parallel rank's share of the heads, MLP units and words"),
    row("reduce", &Job::reduce, Choice<Reduction>{{.names = {"all-reduce", "parameter-server"}}},
        "how replicas sum their gradients (default: all-reduce)"),
    row("servers", &Job::servers, ranks, "replicas that act as parameter servers (default: 1)"),
  });

  group("Memory, which never changes the result", {
    row("memory", &Job::memory, ByteCount{}, "the most that a rank may hold, such as 22GiB"),
    row("zero", &Job::zero, WholeNumber{.least = 0, .most = 3},
        "split over dp: 1 the optimizer's state, 2 gradients too, 3 weights too"),
    row("shard-group", &Job::shard_group, ranks,
        "with --zero, split within groups of N replicas (default: all)"),
    row("zero-shares", &Job::zero_shares, count,
        "with --zero, each replica's share of what its group splits (default: equal)"),
    row("gather", &Job::gather, Choice<Gather>{{.names = {"step", "micro-batch"}}},
        "how often ZeRO 2 and 3 communicate (default: step in a pipeline that has the memory)"),
    row("recompute", &Job::recompute, Choice<Recompute>{{.names = {"none", "selective", "full"}}},
        "make activations again instead of keeping them"),
    row("recompute-layers", &Job::recompute_layers, ranks, "fully recompute only N layers"),
    row("tile", &Job::tile, WholeNumber{.most = 4096},
        "run large layers in N tiles (default: as many as the memory requires)"),
    row("offload", &Job::offload, Choice<OffloadTo>{{.names = {"none", "cpu", "nvme"}}},
        "keep state in host memory, or on disk"),
    row("offload-depth", &Job::offload_depth,
        Choice<OffloadDepth>{{.names = {"optimizer", "gradients", "weights", "activations"}}},
        "the last of these to offload (default: as the memory requires)"),
    row("offload-dir", &Job::offload_dir, Text{"DIR"}, "for --offload nvme (default: --out)"),
  });
  // clang-format on

  return table;
}

// What transformers' Trainer and other engines call some settings: too far off to be guessed.
std::optional<std::string> known_elsewhere(const std::string& name) {
  const std::map<std::string, std::string> names = {
      {"learning-rate", "lr"},
      {"lr-scheduler-type", "lr-schedule"},
      {"max-grad-norm", "clip"},
      {"max-length", "seq"},
      {"output-dir", "out"},
      {"save-steps", "save-every"},
      {"save-total-limit", "keep"},
      {"dataset", "data"},
      {"dtype", "precision"},
      {"bf16", "precision"},
      {"fp16", "precision"},
      {"gpus", "devices"},
      {"gradient-checkpointing", "recompute"},
      {"max-seq-length", "seq"},
      {"per-device-train-batch-size", "micro-batch"},
      {"pipeline-parallel", "pp"},
      {"tensor-parallel", "tp"},
      {"zero-stage", "zero"},
      {"gradient-accumulation-steps", "micro-batch"},
  };
  const auto found = names.find(name);
  return found == names.end() ? std::nullopt : std::optional(found->second);
}

std::string with_dashes(std::string_view name) {
  std::string plain(name);
  std::ranges::replace(plain, '_', '-');
  return plain;
}

}  // namespace

const std::vector<Setting>& settings() {
  static const std::vector<Setting> table = make_table();
  return table;
}

const Setting* setting_called(std::string_view name) {
  const auto found = std::ranges::find(settings(), with_dashes(name), &Setting::name);
  return found == settings().end() ? nullptr : &*found;
}

std::string likely_meant(std::string_view name, const Words& names) {
  const std::string plain = with_dashes(name);
  const auto ours = known_elsewhere(plain);
  return ours && std::ranges::count(names, *ours) > 0 ? *ours : nearest(plain, names);
}

const Setting& find_setting(std::string_view name, std::string_view what, std::string_view prefix) {
  if (const Setting* setting = setting_called(name)) return *setting;

  Words names;
  for (const Setting& setting : settings()) names.push_back(setting.name);
  refuse("unknown {0} {1}{2}; did you mean {1}{3}? `plait train --help` lists them all", what,
         prefix, name, likely_meant(name, names));
}

void assign(Job& job, const Setting& setting, const Words& words, std::string_view origin) {
  try {
    setting.parse(job, words);
  } catch (const InputError& error) {
    refuse("{} {}", origin, error.what());
  }
}

}  // namespace plait
