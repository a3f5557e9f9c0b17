#include "models/shrink.h"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "models/formula.h"
#include "models/narrow.h"
#include "models/numbers.h"
#include "models/pattern.h"

namespace gradparity::models {
namespace {

constexpr int64_t kVocabulary = 128;
constexpr double kDropout = 0.1;

bool key_is(const char* role, const std::string& key) { return matches(shrinking().at(role), key); }

/// A config is small if it states a width, and none of its sizes is above the table's.
bool is_small(Json& config) {
  bool has_width = false;
  bool small = true;
  each_number(config, [&](const std::string& key, Json& value) {
    const Json* limit = rule_for("small", key, config);
    if (limit == nullptr) return;
    has_width = has_width || limit->contains("width");
    small = small && value <= limit->at("most");
  });
  return has_width && small;
}

/// Turns dropout on, and drops the keys that the config class works out from the others. A nested
/// object with no type of its own is a part of its parent's architecture.
void prepare(Json& config, const std::string& parent_type) {
  const std::string type = type_of(config).empty() ? parent_type : type_of(config);
  const Json keep = particular(type, "keep");
  const Json derived = particular(type, "derived");
  const Json original = config;
  for (const auto& [key, value] : original.items()) {
    if (keep.is_string() && matches(keep, key)) continue;
    if (rule_for("derived", key, original) != nullptr ||
        (derived.is_string() && matches(derived, key))) {
      config.erase(key);
    } else if (value.is_object()) {
      prepare(config[key], type);
    } else if (key_is("dropout", key) && !key_is("dropout_except", key)) {
      each_number(config[key], [](const std::string&, Json& rate) {
        if (rate == 0) rate = kDropout;
      });
    }
  }
}

/// Moves the special tokens into the small vocabulary. Equal ids stay equal, others distinct, and
/// those that move keep their order.
void remap_tokens(Json& config) {
  const std::set<int64_t> ids = special_tokens(config);
  std::map<int64_t, int64_t> moved;
  int64_t free = kVocabulary;
  for (auto id = ids.rbegin(); id != ids.rend() && *id >= kVocabulary; ++id) {
    for (--free; ids.contains(free);) --free;
    moved[*id] = free;
  }
  each_number(config, [&](const std::string& key, Json& id) {
    if (key_is("tokens", key) && id >= kVocabulary) id = moved.at(id.get<int64_t>());
  });
}

std::string describe(const Json& before, const Json& after) {
  std::string note;
  for (const Json& figure : shrinking().at("note")) {
    const Size from = evaluate_in(before, figure.at(1));
    const Size to = evaluate_in(after, figure.at(1));
    if (!from || !to || from == to) continue;
    note += fmt::format("{} {} {} to {}", note.empty() ? ":" : ",", figure[0].get<std::string>(),
                        *from, *to);
  }
  return "shrunk" + note + "; dropout on";
}

}  // namespace

std::string shrink(Json& config, Origin origin) {
  const bool small = origin == Origin::kUser && is_small(config);
  prepare(config, "");
  if (small) return "already small, so left at its size; dropout on";
  const Json before = config;
  std::vector<std::string> notes;
  remap_tokens(config);
  narrow(config, notes);
  std::string note = describe(before, config);
  for (const std::string& more : notes) note += "; " + more;
  return note;
}

}  // namespace gradparity::models
