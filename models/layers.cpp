#include "models/layers.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "models/pattern.h"

namespace gradparity::models {
namespace {

/// The forms that a per-layer key of a config can take.
enum class Form {
  kEach,       // a list with an item for each layer
  kMembers,    // the indices of the layers that have some feature
  kOutputs,    // the indices of layers whose outputs are read: every one is needed
  kStages,     // like kOutputs, but index 0 is the embeddings
  kLeading,    // how many layers at the bottom have some feature
  kTrailing,   // how many at the top
  kSources,    // for each layer, the index of the layer whose keys it reads
  kOverrides,  // an object of settings by layer index
};

struct Key {
  std::string name;
  Form form;
};

bool is_layer_key(const char* role, const std::string& key) {
  return matches(shrinking().at("layers").at(role), key);
}

bool contains_index(const Json& list, int index) {
  return std::find(list.begin(), list.end(), index) != list.end();
}

bool is_integer_list(const Json& list) {
  return list.is_array() &&
         std::all_of(list.begin(), list.end(), [](const Json& x) { return x.is_number_integer(); });
}

/// Whether a list names, for each layer, a layer that reads its own keys.
bool is_source_list(const Json& list, int depth) {
  return is_integer_list(list) && std::ssize(list) == depth &&
         std::ranges::all_of(list, [&](const Json& source) {
           return source >= 0 && source < depth && list[source.get<int>()] == source;
         });
}

std::vector<Key> layer_keys(const Json& config, int depth) {
  std::vector<Key> keys;
  for (const auto& [name, value] : config.items()) {
    if (is_integer_list(value) && is_layer_key("members", name)) {
      keys.push_back({name, Form::kMembers});
    } else if (is_integer_list(value) && is_layer_key("taps", name)) {
      keys.push_back({name, Form::kOutputs});
    } else if (is_integer_list(value) && is_layer_key("stages", name)) {
      keys.push_back({name, Form::kStages});
    } else if (is_layer_key("sources", name) && is_source_list(value, depth)) {
      keys.push_back({name, Form::kSources});
    } else if (value.is_array() && std::ssize(value) >= depth && is_layer_key("each", name) &&
               !is_layer_key("each_except", name)) {
      keys.push_back({name, Form::kEach});
    } else if (value.is_number_integer() && is_layer_key("leading", name)) {
      keys.push_back({name, Form::kLeading});
    } else if (value.is_number_integer() && is_layer_key("trailing", name)) {
      keys.push_back({name, Form::kTrailing});
    } else if (value.is_object() && is_layer_key("overrides", name)) {
      keys.push_back({name, Form::kOverrides});
    }
  }
  return keys;
}

/// The setting that a key with this value gives to `layer`.
Json setting_of(Form form, const Json& value, int layer, int depth) {
  switch (form) {
    case Form::kEach:
      return value[layer];
    case Form::kMembers:
      return contains_index(value, layer);
    case Form::kOutputs:
      return contains_index(value, layer) || contains_index(value, layer - depth) ? layer : -1;
    case Form::kStages:
      return contains_index(value, layer + 1) ? layer : -1;
    case Form::kLeading:
      return layer < value;
    case Form::kTrailing:
      return depth - layer <= value;
    case Form::kSources:
      return value[layer] == layer;
    case Form::kOverrides:
      for (const auto& [index, settings] : value.items()) {
        if (std::stoi(index) == layer) return settings;
      }
  }
  return nullptr;
}

/// The value of a key once only the layers in `kept` remain.
Json renumber(Form form, const Json& value, const std::vector<int>& kept, int depth) {
  const bool count = form == Form::kLeading || form == Form::kTrailing;
  Json result = form == Form::kOverrides ? Json::object() : Json::array();
  if (form == Form::kStages && contains_index(value, 0)) result.push_back(0);
  for (int i = 0; i < std::ssize(kept); ++i) {
    const Json item = setting_of(form, value, kept[i], depth);
    if (form == Form::kEach) {
      result.push_back(item);
    } else if (form == Form::kSources) {
      result.push_back(std::ranges::find(kept, value[kept[i]].get<int>()) - kept.begin());
    } else if (form == Form::kOverrides) {
      if (!item.is_null()) result[std::to_string(i)] = item;
    } else if (item != false && item != -1) {
      result.push_back(form == Form::kStages ? i + 1 : i);
    }
  }
  return count ? Json(result.size()) : result;
}

/// The layers in `kept` and those whose keys they read, in order.
std::vector<int> with_sources(const std::vector<int>& kept, const Json& sources) {
  std::set<int> needed(kept.begin(), kept.end());
  for (const int layer : kept) needed.insert(sources[layer].get<int>());
  return {needed.begin(), needed.end()};
}

}  // namespace

void thin_layers(Json& config) {
  std::vector<std::string> counts;
  int depth = 0;
  for (const std::string name : shrinking().at("layers").at("count")) {
    if (!config.contains(name)) continue;
    const Json& value = config[name];
    if (depth == 0 && value.is_array() && !is_integer_list(value)) depth = std::ssize(value);
    if (depth == 0 && value.is_number_integer()) depth = value;
    if (value == depth) counts.push_back(name);
  }
  if (depth <= 2) return;

  const std::vector<Key> keys = layer_keys(config, depth);
  std::set<std::string> kinds;
  std::vector<int> kept;
  for (int layer = 0; layer < depth; ++layer) {
    Json kind = Json::array();
    for (const Key& key : keys)
      kind.push_back(setting_of(key.form, config[key.name], layer, depth));
    if (kinds.insert(kind.dump()).second) kept.push_back(layer);
  }
  if (kept.size() == 1) kept.push_back(1);
  for (const Key& key : keys) {
    if (key.form == Form::kSources) kept = with_sources(kept, config[key.name]);
  }

  for (const Key& key : keys) config[key.name] = renumber(key.form, config[key.name], kept, depth);
  for (const std::string& name : counts) config[name] = kept.size();
}

}  // namespace gradparity::models
