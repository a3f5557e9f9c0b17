#include "models/shrink.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "models/formula.h"
#include "models/layers.h"
#include "models/pattern.h"

namespace gradparity::models {
namespace {

constexpr int64_t kVocabulary = 128;
constexpr int64_t kHeads = 4;
constexpr double kDropout = 0.1;

using Visit = std::function<void(const std::string& key, Json& value)>;

bool is(const char* role, const std::string& key) { return matches(shrinking().at(role), key); }

/// Visits each number at any depth, with the key that it or its list is under.
void each_number(Json& value, const Visit& visit, const std::string& key = "") {
  if (value.is_number()) visit(key, value);
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    each_number(*item, visit, value.is_object() ? item.key() : key);
  }
}

/// The first rule of the table whose pattern matches the key, or null.
const Json* rule_for(const char* table, const std::string& key) {
  for (const Json& rule : shrinking().at(table)) {
    if (matches(rule.at("keys"), key)) return &rule;
  }
  return nullptr;
}

bool is_small(Json& config) {
  bool sized = false;
  bool small = true;
  each_number(config, [&](const std::string& key, Json& value) {
    const Json* limit = rule_for("small", key);
    if (limit == nullptr) return;
    sized = true;
    small = small && value <= limit->at("most");
  });
  return sized && small;
}

void turn_dropout_on(Json& config) {
  each_number(config, [](const std::string& key, Json& value) {
    if (is("dropout", key) && value == 0) value = kDropout;
  });
}

/// Moves the special tokens into the small vocabulary. Equal ids stay equal, others distinct, and
/// those that move keep their order.
void remap_tokens(Json& config) {
  std::set<int64_t, std::greater<>> ids;
  each_number(config, [&](const std::string& key, Json& id) {
    if (is("tokens", key)) ids.insert(id.get<int64_t>());
  });
  std::map<int64_t, int64_t> moved;
  int64_t free = kVocabulary;
  for (const int64_t id : ids) {
    if (id < kVocabulary) break;
    for (--free; ids.contains(free);) --free;
    moved[id] = free;
  }
  each_number(config, [&](const std::string& key, Json& id) {
    if (is("tokens", key) && id >= kVocabulary) id = moved.at(id.get<int64_t>());
  });
}

/// The widths of a pyramid's stages. Those that differ still do, since blocks change shape there.
Json narrow_stages(const Json& widths) {
  const std::set<Json> distinct(widths.begin(), widths.end());
  Json result = Json::array();
  for (const Json& width : widths) {
    const Json most = 16 + 8 * std::distance(distinct.begin(), distinct.find(width));
    result.push_back(width.is_number() ? std::min(width, most) : width);
  }
  return result;
}

/// Keeps key heads what they were to the query heads: as many, fewer, or one.
int64_t key_heads(int64_t count, const Json& original) {
  const Size queries = evaluate(shrinking().at("query_heads").get<std::string>(),
                                [&](const std::string& name) { return size_at(original, name); });
  return std::min(count < queries ? kHeads / 2 : kHeads, count == 3 ? kHeads : count);
}

/// Four patches a side; but a pyramid, whose first patches are small, halves the image five times.
int64_t image_side(int64_t side, const Json& original) {
  const int64_t patch = size_at(original, "patch_size.0").value_or(0);
  return std::min(side, patch >= 8 ? 4 * patch : 64);
}

void apply(const Json& rule, Json& value, const Json& original) {
  const std::string as = rule.value("as", "");
  if (as == "stages" && value.is_array()) {
    value = narrow_stages(value);
    return;
  }
  const bool by_stage = value.is_array() && !original.contains("layer_types");
  each_number(value, [&](const std::string&, Json& number) {
    if (rule.contains("set")) number = rule["set"];
    if (!number.is_number_integer()) return;
    const int64_t size = number;
    if (rule.contains("most")) number = std::min(number, rule["most"]);
    if (as == "heads" && size > 2) number = by_stage ? 2 : kHeads;
    if (as == "key heads") number = key_heads(size, original);
    if (as == "image") number = image_side(size, original);
  });
}

/// Writes an architecture's own settings. A string that starts with "=" is a formula.
void settle(Json& target, const Json& settings, const Json& config) {
  for (const auto& [key, value] : settings.items()) {
    if (value.is_object()) {
      if (!target.contains(key)) target[key] = Json::object();
      if (target[key].is_object()) settle(target[key], value, config);
    } else if (value.is_string() && value.get<std::string>().starts_with('=')) {
      const Size size = evaluate(value.get<std::string>().substr(1),
                                 [&](const std::string& name) { return size_at(config, name); });
      if (size) target[key] = *size;
    } else {
      target[key] = value;
    }
  }
}

void shrink_sizes(Json& config) {
  const std::string type = type_of(config);
  const Json original = config;
  const Json keep = particular(type, "keep");
  thin_layers(config);
  for (const auto& [key, before] : original.items()) {
    if (keep.is_string() && matches(keep, key)) {
      config[key] = before;
    } else if (const Json* rule = rule_for("sizes", key); rule != nullptr && !before.is_object()) {
      apply(*rule, config[key], original);
      if (rule->value("as", "") == "derived") config.erase(key);
    } else if (before.is_object()) {
      shrink_sizes(config[key]);
    }
  }
  settle(config, particular(type, "set"), Json(config));
}

std::string describe(const Json& before, const Json& after) {
  std::string note;
  for (const Json& figure : shrinking().at("note")) {
    const std::string formula = figure.at(1);
    const Size from = evaluate(formula, [&](const auto& name) { return size_at(before, name); });
    const Size to = evaluate(formula, [&](const auto& name) { return size_at(after, name); });
    if (!from || !to || from == to) continue;
    note += fmt::format("{} {} {} to {}", note.empty() ? ":" : ",", figure[0].get<std::string>(),
                        *from, *to);
  }
  return "shrunk" + note + "; dropout on";
}

}  // namespace

std::string shrink(Json& config) {
  turn_dropout_on(config);
  if (is_small(config)) return "already small, so left at its size; dropout on";
  const Json before = config;
  remap_tokens(config);
  shrink_sizes(config);
  return describe(before, config);
}

}  // namespace gradparity::models
