#include "models/numbers.h"

#include <nlohmann/json.hpp>

#include "models/pattern.h"

namespace gradparity::models {

void each_number(Json& value, const Visit& visit, const std::string& key) {
  if (value.is_number()) visit(key, value);
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    each_number(*item, visit, value.is_object() ? item.key() : key);
  }
}

std::set<int64_t> special_tokens(Json config) {
  std::set<int64_t> ids;
  each_number(config, [&](const std::string& key, Json& id) {
    if (matches(shrinking().at("tokens"), key)) ids.insert(id.get<int64_t>());
  });
  return ids;
}

}  // namespace gradparity::models
