#include "models/narrow.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "models/formula.h"
#include "models/layers.h"
#include "models/numbers.h"
#include "models/pattern.h"

namespace gradparity::models {
namespace {

constexpr int64_t kHeads = 4;

/// Shrinks the widths of a hierarchical model's stages. Unequal widths stay unequal, so that the
/// projections between stages remain.
Json narrow_stages(const Json& widths) {
  const std::set<Json> distinct(widths.begin(), widths.end());
  Json result = Json::array();
  for (const Json& width : widths) {
    const Json most = 16 + 8 * std::distance(distinct.begin(), distinct.find(width));
    result.push_back(width.is_number() ? std::min(width, most) : width);
  }
  return result;
}

/// The number of key-value heads that keeps attention multi-head, grouped-query or multi-query.
int64_t key_heads(int64_t count, const Json& original) {
  const Size queries = evaluate_in(original, shrinking().at("query_heads"));
  return std::min(count < queries ? kHeads / 2 : kHeads, count == 3 ? kHeads : count);
}

/// Four patches a side, or 64 pixels for a model with small patches, which downsamples up to 32x.
int64_t image_side(int64_t side, const Json& original) {
  const int64_t patch = size_at(original, "patch_size.0").value_or(0);
  return std::min(side, patch >= 8 ? 4 * patch : 64);
}

/// Writes a setting of the tables. A text that starts with "=" is a formula. An object is merged,
/// but a key that ends in "!" replaces what was there.
void write_setting(Json& target, const Json& setting, const Json& config) {
  if (setting.is_object()) {
    if (!target.is_object()) target = Json::object();
    for (const auto& [key, value] : setting.items()) {
      const std::string name = key.substr(0, key.find('!'));
      if (name != key) target.erase(name);
      write_setting(target[name], value, config);
    }
  } else if (setting.is_array()) {
    target = Json::array();
    for (const Json& item : setting) write_setting(target.emplace_back(), item, config);
  } else if (setting.is_string() && setting.get<std::string>().starts_with('=')) {
    if (const Size size = evaluate_in(config, setting.get<std::string>().substr(1))) target = *size;
  } else {
    target = setting;
  }
}

void apply(const Json& rule, Json& value, const Json& original) {
  const std::string as = rule.value("as", "");
  if (as == "stages" && value.is_array()) {
    value = narrow_stages(value);
    return;
  }
  const bool by_stage = value.is_array() && !original.contains("layer_types");
  each_number(value, [&](const std::string&, Json& number) {
    if (rule.contains("set")) write_setting(number, rule["set"], original);
    if (!number.is_number_integer()) return;
    const int64_t size = number;
    if (rule.contains("most")) number = std::min(number, rule["most"]);
    if (as == "heads" && size > 2) number = by_stage ? 2 : kHeads;
    if (as == "key heads") number = key_heads(size, original);
    if (as == "image") number = image_side(size, original);
  });
}

/// Resizes RoPE lists, such as mrope_section and long_factor, to the shrunk head size.
void fit_rotary(Json& rope, int64_t head, double rotary_factor) {
  if (!rope.is_object()) return;
  if (rope.value("partial_rotary_factor", Json()).is_number())
    rotary_factor = rope["partial_rotary_factor"];
  const int64_t pairs = static_cast<int64_t>(static_cast<double>(head) * rotary_factor) / 2;
  for (const auto& [key, value] : rope.items()) {
    fit_rotary(value, head, rotary_factor);
    if (!value.is_array()) continue;
    const int64_t parts = std::ssize(value);
    if (key.ends_with("rope_section")) {
      for (int64_t i = 0; i < parts; ++i) value[i] = (pairs + i) / parts;
    } else if (key.ends_with("_factor") && pairs >= 0 && pairs < parts) {
      value.erase(value.begin() + pairs, value.end());
    }
  }
}

}  // namespace

void narrow(Json& config, std::vector<std::string>& notes) {
  const std::string type = type_of(config);
  const Json original = config;
  const Json keep = particular(type, "keep");
  thin_layers(config);
  for (const auto& [key, before] : original.items()) {
    if (keep.is_string() && matches(keep, key)) {
      config[key] = before;
    } else if (before.is_object()) {
      narrow(config[key], notes);
    } else if (const Json* rule = rule_for("sizes", key, original)) {
      apply(*rule, config[key], original);
    }
  }
  write_setting(config, particular(type, "set"), Json(config));
  if (const Size head = evaluate_in(config, shrinking().at("rotary_head"))) {
    const Json rotary_factor = config.value("partial_rotary_factor", Json());
    for (const std::string key : shrinking().at("rotary")) {
      if (config.contains(key))
        fit_rotary(config[key], *head, rotary_factor.is_number() ? rotary_factor.get<double>() : 1);
    }
  }
  if (const Json note = particular(type, "note"); note.is_string()) notes.push_back(note);
}

}  // namespace gradparity::models
