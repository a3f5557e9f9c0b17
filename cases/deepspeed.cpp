#include "cases/deepspeed.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>

namespace gradparity {
namespace {

using nlohmann::json;
using Notes = std::vector<std::string>;

/// A ZeRO size setting in elements: DeepSpeed's default, and its cap as a share of the model. A
/// real model is larger than each default, and some faults are silent only in that case.
struct Limit {
  const char* key;
  int64_t usual;
  int64_t parts;
};
constexpr std::array kLimits{Limit{"reduce_bucket_size", 500'000'000, 8},
                             Limit{"allgather_bucket_size", 500'000'000, 8},
                             Limit{"prefetch_bucket_size", 50'000'000, 8},
                             Limit{"max_live_parameters", 1'000'000'000, 4},
                             Limit{"max_reuse_distance", 1'000'000'000, 4},
                             Limit{"param_persistence_threshold", 100'000, 256}};

/// The other sections concern the optimiser's step, batch sizes and logs, or reach the network.
constexpr std::array kKept{"data_types", "communication_data_type", "prescale_gradients",
                           "gradient_predivide_factor", "sparse_gradients"};
constexpr std::array kInterpreted{"zero_optimization", "activation_checkpointing", "fp16", "bf16",
                                  "torch_autocast"};

json parsed(const std::string& config) {
  return config.empty() ? json::object() : json::parse(config);
}

json section(const json& file, const std::string& key) { return file.value(key, json::object()); }

/// true, false or "auto".
json enabled(const json& file, Precision precision) {
  return section(file, std::string(name(precision))).value("enabled", json(false));
}

bool casts(const json& file, Precision precision) {
  return traits(precision).weight_bits > 0 ||
         (has_autocast(precision) && enabled(file, precision) != false);
}

/// The precision of the file's `torch_autocast`, if that is on.
std::optional<Precision> autocast_of(const json& file) {
  if (!file.contains("torch_autocast")) return {};
  return file["torch_autocast"]["dtype"] == "bfloat16" ? Precision::bf16 : Precision::fp16;
}

void fit_sizes(json& zero, int64_t elements, Notes& notes) {
  std::vector<std::string> lowered;
  for (const auto& [key, usual, parts] : kLimits) {
    const int64_t size = std::min(zero.value(key, usual), std::max<int64_t>(elements / parts, 1));
    if (zero.value(key, size) != size) lowered.push_back(fmt::format("{} to {}", key, size));
    zero[key] = size;
  }
  if (lowered.empty()) return;
  notes.push_back(
      fmt::format("lowered {}, so that this model spans many buckets", fmt::join(lowered, ", ")));
}

void fit_device(json& zero, Device device, Notes& notes) {
  for (const char* key : {"offload_optimizer", "offload_param"}) {
    if (!zero.contains(key)) continue;
    if (zero[key]["device"] == "nvme") {
      zero[key] = {{"device", "cpu"}};
      notes.push_back(fmt::format("{} goes to the CPU, not to NVMe", key));
    }
    if (device != Device::cpu) continue;
    zero[key]["pin_memory"] = false;
    notes.push_back(fmt::format("{} runs, but a CPU has no other memory to offload to", key));
  }
  if (device != Device::cpu) return;
  if (zero.value("overlap_comm", false)) {
    notes.emplace_back("overlap_comm runs, but a CPU has no stream on which to overlap");
  }
  for (const char* key : {"zero_quantized_weights", "zero_quantized_gradients"}) {
    if (zero.value(key, false)) notes.push_back(fmt::format("{} needs a GPU, and is off", key));
    zero.erase(key);
  }
}

void fit_precision(const json& file, Precision precision, json& config, Notes& notes) {
  for (const Precision half : {Precision::bf16, Precision::fp16}) {
    const std::string key(name(half));
    if (traits(half).dtype == traits(precision).dtype && casts(file, precision)) {
      config[key] = {{"enabled", true}};
      // The engine has already scaled the loss, by the same factor on both sides.
      if (half == Precision::fp16) config[key]["loss_scale"] = 1;
      notes.push_back(fmt::format("the weights are cast to {}, with no autocast{}", key,
                                  half == Precision::fp16 ? " and a fixed loss scale" : ""));
    } else if (enabled(file, half) == true) {
      notes.push_back(
          fmt::format("{} is off, since the mode's precision is {}", key, name(precision)));
    }
  }
  // In fp16 DeepSpeed would add a loss scale of its own, which changes from step to step.
  if (autocast_of(file) == precision && !traits(precision).scales_loss) {
    config["torch_autocast"] = file["torch_autocast"];
  } else if (autocast_of(file)) {
    notes.push_back(
        fmt::format("--precision {} takes the place of torch_autocast", name(precision)));
  }
}

DeepSpeedSetup finished(const json& config, Notes notes) {
  for (std::string& note : notes) note.insert(0, "DeepSpeed config: ");
  return {config.dump(), std::move(notes)};
}

}  // namespace

bool uses_zero(const Mode& mode) { return traits(mode.parallel).zero_stage > 0; }

bool uses_deepspeed_checkpoint(const Mode& mode) {
  return traits(mode.checkpoint).library == "deepspeed";
}

bool casts_weights(const std::string& config, const Mode& mode) {
  return casts(parsed(uses_zero(mode) ? config : ""), mode.precision);
}

Axes with_deepspeed_defaults(Axes axes, const std::string& config) {
  if (config.empty()) return axes;
  const json file = parsed(config);
  if (file.contains("zero_optimization")) {
    const int stage = file["zero_optimization"].value("stage", -1);
    if (stage != 0)
      axes.emplace("parallel", stage < 0 ? "zero1,zero2,zero3" : fmt::format("zero{}", stage));
  }
  if (file.contains("activation_checkpointing")) {
    const bool offload = file["activation_checkpointing"].value("cpu_checkpointing", false);
    axes.emplace("checkpoint", offload ? "reentrant,non-reentrant,deepspeed-offload"
                                       : "reentrant,non-reentrant,deepspeed");
  }
  if (file.value("gradient_accumulation_steps", int64_t{1}) > 1)
    axes.emplace("step", "single,accumulate");
  if (const auto precision = autocast_of(file)) axes.emplace("precision", name(*precision));
  std::string open = "fp32";
  for (const Precision half : {Precision::bf16, Precision::fp16}) {
    if (enabled(file, half) == true) axes.emplace("precision", name(half));
    if (enabled(file, half) == "auto") open += fmt::format(",{}", name(half));
  }
  axes.emplace("precision", open);
  axes.emplace("backward", "outside");
  return axes;
}

DeepSpeedSetup zero_setup(const std::string& config, const Mode& mode, Device device,
                          int64_t elements) {
  const json file = parsed(config);
  Notes notes;
  json zero = section(file, "zero_optimization");
  const int stage = traits(mode.parallel).zero_stage;
  if (zero.value("stage", stage) != stage) {
    notes.push_back(
        fmt::format("the stage is the mode's {}, not {}", stage, zero.value("stage", 0)));
  }
  zero["stage"] = stage;
  fit_sizes(zero, elements, notes);
  fit_device(zero, device, notes);
  json engine{{"zero_optimization", zero},
              {"train_micro_batch_size_per_gpu", 1},
              {"gradient_accumulation_steps", traits(mode.step).backwards},
              {"zero_allow_untested_optimizer", true},
              {"zero_force_ds_cpu_optimizer", false}};
  fit_precision(file, mode.precision, engine, notes);
  std::vector<std::string> left_out;
  for (const auto& [key, value] : file.items()) {
    if (std::ranges::contains(kKept, key)) {
      engine[key] = value;
    } else if (!std::ranges::contains(kInterpreted, key)) {
      left_out.push_back(key);
    }
  }
  if (!left_out.empty()) notes.push_back(fmt::format("not used: {}", fmt::join(left_out, ", ")));
  return finished(engine, std::move(notes));
}

DeepSpeedSetup checkpoint_setup(const std::string& config, Checkpoint flavour, int64_t blocks) {
  const json block = section(parsed(config), "activation_checkpointing");
  const bool offload = traits(flavour).offloads;
  const bool partition = block.value("partition_activations", false);
  const bool contiguous = block.value("contiguous_memory_optimization", false);
  // It sizes a buffer, which must hold two forwards of a model that may call its blocks again.
  const int64_t regions = std::max(block.value("number_checkpoints", int64_t{0}), 4 * blocks);
  Notes notes;
  if (block.value("cpu_checkpointing", offload) != offload) {
    notes.push_back(fmt::format("cpu_checkpointing is {}, as --checkpoint {} requires",
                                offload ? "on" : "off", name(flavour)));
  }
  if (partition)
    notes.emplace_back("partition_activations runs with one partition, the whole tensor");
  if (contiguous) notes.push_back(fmt::format("number_checkpoints is {}", regions));
  return finished({{"checkpoint_in_cpu", offload},
                   {"partition_activations", partition},
                   {"contiguous_checkpointing", contiguous},
                   {"num_checkpoints", regions},
                   {"synchronize", block.value("synchronize_checkpoint_boundary", false)}},
                  std::move(notes));
}

}  // namespace gradparity
