// LoRA adapters as PEFT stores them, and what they mean for a job.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"
#include "models/model.h"
#include "train/identity.h"
#include "train/job.h"

namespace plait {

constexpr std::string_view adapter_stem = "adapter_model";

// Before a parameter's name, in an adapter's file.
constexpr std::string_view adapter_prefix = "base_model.model.";

bool is_adapter(const Path& folder);

inline bool has_lora(const Job& job) { return job.lora_rank || job.adapter; }

// If `model` is an adapter's folder, it becomes `adapter`, and its base model takes its place.
// Fills in LoRA's defaults, and refuses settings of LoRA that would have no effect.
void resolve_adapter(Job& job);

// For an adapter from elsewhere, whose folder has another chat template than its model's.
void take_adapters_template(Job& job, const Path& model_folder);

// For a job that is resolved so. Refuses a kind of adapter that Plait lacks.
std::optional<Lora> lora_of(const Job& job);

// An adapter knows its base by name, and another model may have taken that. It may also be meant
// for another, so this only warns.
void warn_of_other_base(const Job& job, const Path& model_folder);

// Of a head that Plait lacks, and would take for another.
void warn_of_other_task(const Path& adapter);

// Its settings that neither a flag nor the shape of a weight tells.
std::string describe_adapter(const Path& adapter);

// For a run that began with an adapter, whose folder may have changed since.
void require_same_adapter(const Identity& run, const Job& job);

// The files beside an adapter's weights, by name. `model` is the job's, with its adapter.
std::map<std::string, std::string> adapter_files(const Job& job, const Graph& model, Task task,
                                                 const Identity& run);

}  // namespace plait
