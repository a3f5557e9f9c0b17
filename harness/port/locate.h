#pragma once

#include <optional>
#include <string>
#include <vector>

#include "port/classify.h"

namespace gradparity::port {

/// An edge of one of the port's module calls, in the order of a pass.
struct Edge {
  std::string module;
  bool opens = false;  ///< In a backward, a call opens at its result.
  bool block = false;  ///< The module is one of the repeated blocks.
  /// Nothing where the sides have no tensors to compare.
  std::optional<TensorVerdict> reading;
};

struct FirstDivergence {
  std::string module;  ///< Whose own code ran last. Empty for the root.
  Edge edge;           ///< The first that differs.

  /// Too slight to be another way of holding the same thing, such as a transposed one.
  [[nodiscard]] bool subtle() const;
};

/// Where the two sides part, if any edge shows it.
std::optional<FirstDivergence> first_parting(const std::vector<Edge>& edges);

}  // namespace gradparity::port
