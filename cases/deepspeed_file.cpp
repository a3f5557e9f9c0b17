#include <nlohmann/json.hpp>

#include <algorithm>

#include "cases/deepspeed.h"
#include "cases/json_file.h"

namespace gradparity {
namespace {

using nlohmann::json;

/// A trainer fills in "auto" values. DeepSpeed's default is used, except for a precision's flag.
bool is_auto(const Json& value) { return value.is_text() && value.text() == "auto"; }

std::optional<Json> given(const Json& section, std::string_view key) {
  const std::optional<Json> value = section.find(key);
  return value && !is_auto(*value) ? value : std::nullopt;
}

/// DeepSpeed also accepts a boolean in quotes.
bool switch_of(const Json& value) {
  if (value.is_text() && (value.text() == "true" || value.text() == "false")) {
    return value.text() == "true";
  }
  return value.boolean();
}

json without_auto(const Json& section) {
  json kept = json::object();
  for (const auto& [key, value] : section.members()) {
    if (is_auto(value) || value.value().is_null()) continue;
    kept[key] = value.is_object() ? without_auto(value) : value.value();
  }
  return kept;
}

json read_zero(const Json& section) {
  if (section.value().is_boolean()) return {{"stage", section.boolean() ? 1 : 0}};
  json zero = without_auto(section);
  if (const auto stage = given(section, "stage")) zero["stage"] = stage->integer(0, 3);
  if (!section.find("stage")) zero["stage"] = 0;
  for (const std::string key :
       {"reduce_bucket_size", "allgather_bucket_size", "sub_group_size", "prefetch_bucket_size",
        "param_persistence_threshold", "max_live_parameters", "max_reuse_distance"}) {
    if (const auto size = given(section, key)) zero[key] = size->integer(0);
    if (const auto size = given(section, "stage3_" + key)) zero[key] = size->integer(0);
    zero.erase("stage3_" + key);
  }
  for (const char* key : {"overlap_comm", "zero_quantized_weights", "zero_quantized_gradients"}) {
    if (const auto value = given(section, key)) zero[key] = switch_of(*value);
  }
  for (const char* key : {"offload_optimizer", "offload_param"}) {
    const auto offload = given(section, key);
    const auto device = offload ? given(*offload, "device") : std::nullopt;
    if (!device || device->text() == "none") {
      zero.erase(key);
    } else if (device->text() != "cpu" && device->text() != "nvme") {
      device->refuse(unknown("device", device->text(), {"none", "cpu", "nvme"}).what());
    }
  }
  for (const auto& [old, key] : {std::pair{"cpu_offload", "offload_optimizer"},
                                 {"cpu_offload_param", "offload_param"},
                                 {"cpu_offload_params", "offload_param"}}) {
    const auto value = given(section, old);
    if (value && switch_of(*value) && !zero.contains(key)) zero[key] = {{"device", "cpu"}};
    zero.erase(old);
  }
  zero.erase("cpu_offload_use_pin_memory");
  return zero;
}

json read_checkpointing(const Json& section) {
  const std::vector<std::string> switches{"partition_activations", "cpu_checkpointing",
                                          "contiguous_memory_optimization",
                                          "synchronize_checkpoint_boundary", "profile"};
  json block = without_auto(section);
  for (const std::string& key : switches) {
    if (const auto value = given(section, key)) block[key] = switch_of(*value);
  }
  if (const auto count = given(section, "number_checkpoints")) {
    block["number_checkpoints"] = count->integer(0, 1'000'000);
  }
  if (block.value("contiguous_memory_optimization", false) &&
      !block.value("partition_activations", false)) {
    section.refuse("contiguous_memory_optimization needs partition_activations");
  }
  return block;
}

/// Null if it is off. The dtype gets the one name that torch has for it.
json read_autocast(const Json& section) {
  const auto enabled = given(section, "enabled");
  if (!enabled || !switch_of(*enabled)) return nullptr;
  json block = without_auto(section);
  block["enabled"] = true;
  block["dtype"] = "float16";  // The default of autocast on a GPU.
  if (const auto dtype = given(section, "dtype")) {
    const std::vector<std::string> bf16{"bfloat16", "bf16", "torch.bfloat16"};
    const std::vector<std::string> fp16{"float16", "fp16", "half", "torch.float16", "torch.half"};
    if (std::ranges::contains(bf16, dtype->text())) {
      block["dtype"] = "bfloat16";
    } else if (!std::ranges::contains(fp16, dtype->text())) {
      dtype->refuse(unknown("dtype", dtype->text(), {"bfloat16", "float16"}).what());
    }
  }
  return block;
}

}  // namespace

std::string read_deepspeed_config(const std::filesystem::path& path) {
  const Json file = Json::read(path);
  json config = without_auto(file);
  if (const auto zero = given(file, "zero_optimization")) {
    config["zero_optimization"] = read_zero(*zero);
  }
  if (const auto block = given(file, "activation_checkpointing")) {
    config["activation_checkpointing"] = read_checkpointing(*block);
  }
  if (!config.contains("zero_optimization") && !config.contains("activation_checkpointing")) {
    file.refuse("it has neither zero_optimization nor activation_checkpointing");
  }
  if (const auto steps = given(file, "gradient_accumulation_steps")) {
    config["gradient_accumulation_steps"] = steps->integer(1);
  }
  config.erase("bfloat16");
  for (const auto& [written, key] :
       {std::pair{"fp16", "fp16"}, {"bfloat16", "bf16"}, {"bf16", "bf16"}}) {
    const auto section = given(file, written);
    if (!section) continue;
    const auto enabled = section->find("enabled");
    config[key] = without_auto(*section);
    config[key]["enabled"] = !enabled            ? json(false)
                             : is_auto(*enabled) ? json("auto")
                                                 : json(switch_of(*enabled));
  }
  const auto is_on = [&](const char* key) {
    return config.contains(key) && config[key]["enabled"] == true;
  };
  if (is_on("fp16") && is_on("bf16")) file.refuse("fp16 and bf16 are both enabled");
  config.erase("torch_autocast");
  if (const auto section = given(file, "torch_autocast")) {
    if (const json block = read_autocast(*section); !block.is_null()) {
      if (is_on("fp16") || is_on("bf16"))
        section->refuse("it cannot be enabled beside fp16 or bf16");
      config["torch_autocast"] = block;
      for (const char* key : {"fp16", "bf16"}) config.erase(key);
    }
  }
  return config.dump();
}

}  // namespace gradparity
