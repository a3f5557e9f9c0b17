#include "models/config_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "cases/json_file.h"
#include "models/formula.h"
#include "models/pattern.h"

namespace gradparity::models {
namespace {

constexpr int64_t kMostWhenShrunk = 100'000'000;
/// The weights, their gradients and the control's gradients, in float32.
constexpr double kBytesPerElement = 12;
constexpr double kGiB = 1 << 30;

Json tagged(double number) {
  const char* name = number > 0 ? "Infinity" : "-Infinity";
  return {{"__float__", std::isnan(number) ? "NaN" : name}};
}

Json cleaned(const gradparity::Json& node, const std::string& key) {
  const Json& rules = shrinking().at("file");
  if (rules.at("forced").contains(key)) return rules["forced"][key];
  Json result = node.is_list() ? Json::array() : Json::object();
  if (node.is_list()) {
    for (const auto& item : node.items()) result.push_back(cleaned(item, key));
  } else if (node.is_object()) {
    for (const auto& [name, member] : node.members()) {
      if (!matches(rules.at("ignored"), name)) result[name] = cleaned(member, name);
    }
  } else if (!node.value().is_number()) {
    result = node.value();
  } else {
    const Json* limit = rule_for("limits", key, {});
    if (limit != nullptr && node.number() > limit->at("most")) {
      node.refuse(
          fmt::format("{} is above the limit of {}", node.number(), limit->at("most").dump()));
    }
    result = std::isfinite(node.number()) ? node.value() : tagged(node.number());
  }
  return result;
}

void restore(Json& value, const Json& usual, const std::string& key) {
  if (value.is_object()) {
    for (const auto& [name, member] : value.items()) {
      restore(member, usual.contains(name) ? usual[name] : Json(), name);
    }
  } else if (value.is_array()) {
    for (Json& item : value)
      restore(item, usual.is_array() && !usual.empty() ? usual[0] : usual, key);
  } else if (value.is_number_float()) {
    const double number = value;
    const bool integer = usual.is_number() ? usual.is_number_integer()
                                           : matches(shrinking().at("file").at("integers"), key);
    if (integer && std::trunc(number) == number && std::abs(number) < 0x1p63) {
      value = static_cast<int64_t>(number);
    }
  }
}

}  // namespace

Json read_config(const std::filesystem::path& file) {
  const auto root = gradparity::Json::read(file);
  if (!root.find("model_type")) root.refuse("not a transformers config: it has no 'model_type'");
  root.at("model_type").text();
  if (const auto classes = root.find("architectures")) {
    for (const auto& name : classes->items()) name.text();
  }
  if (const auto code = root.find("auto_map")) code->members();
  return cleaned(root, "");
}

void restore_integers(Json& settings, const Json& defaults) { restore(settings, defaults, ""); }

void check_weights(const std::filesystem::path& folder) {
  const char* why = "pickled weights can run code, so they are not read";
  if (std::filesystem::exists(folder / "model.safetensors")) return;
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (!std::filesystem::exists(index)) {
    throw UsageError{fmt::format("it has no model.safetensors; {}", why)};
  }
  for (const auto& [name, shard] : gradparity::Json::read(index).at("weight_map").members()) {
    if (!shard.text().ends_with(".safetensors")) shard.refuse(why);
  }
}

void check_size(int64_t elements, const std::string& largest, bool shrunk) {
  if (shrunk && elements > kMostWhenShrunk) {
    throw UsageError{fmt::format(
        "it still has {} parameters when shrunk, most of them in {}, and the limit is {}; give a "
        "smaller config.json, or pass --size full",
        elements, largest, kMostWhenShrunk)};
  }
  const double needed = kBytesPerElement * static_cast<double>(elements);
  const auto memory = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (needed > memory) {
    throw UsageError{fmt::format(
        "its {} parameters and their gradients need {:.0f} GiB, and this machine has {:.0f}; "
        "check it shrunk, without --size full or --pretrained",
        elements, needed / kGiB, memory / kGiB)};
  }
}

}  // namespace gradparity::models
