#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "models/formula.h"

namespace gradparity::models {

/// Evaluates the formulas of recipes. A name is one of the "sizes" of the tables, or a path into
/// the config. A path may start at a tower, such as "vision.", wherever this config keeps it.
class Sizes {
 public:
  /// `config` must outlive this.
  explicit Sizes(const Json& config);

  void define(const std::string& name, int64_t value) { named_[name] = value; }

  /// The value of an integer or a formula, if it has one.
  [[nodiscard]] Size find(const Json& formula) const;

  /// The same, but throws std::runtime_error, naming the formula, if it has none.
  [[nodiscard]] int64_t operator()(const Json& formula) const;

 private:
  [[nodiscard]] Size lookup(const std::string& name) const;

  const Json& config_;
  Json named_;
};

}  // namespace gradparity::models
