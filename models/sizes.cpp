#include "models/sizes.h"

#include <stdexcept>

namespace gradparity::models {

Sizes::Sizes(const Json& config) : config_(config), named_(recipes().at("sizes")) {
  named_.update(particular(type_of(config), "sizes"));
}

Size Sizes::find(const Json& formula) const {
  if (!formula.is_string()) return size_at(formula, "");
  return evaluate(formula.get<std::string>(), [this](const auto& name) { return lookup(name); });
}

int64_t Sizes::operator()(const Json& formula) const {
  const Size size = find(formula);
  if (!size) throw std::runtime_error("the inputs need " + formula.dump() + ", not in the config");
  return *size;
}

Size Sizes::lookup(const std::string& name) const {
  if (named_.contains(name)) return find(named_[name]);
  const Json& towers = recipes().at("towers");
  const size_t dot = name.find('.');
  if (dot == std::string::npos || !towers.contains(name.substr(0, dot))) {
    return size_at(config_, name);
  }
  for (const std::string place : towers[name.substr(0, dot)]) {
    if (const Size size = size_at(config_, place + name.substr(dot))) return size;
  }
  return size_at(config_, name.substr(dot + 1));
}

}  // namespace gradparity::models
