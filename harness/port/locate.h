#pragma once

#include <optional>
#include <string>
#include <vector>

#include "port/classify.h"

namespace gradparity::port {

/// The entry to or exit from one of the port's module calls, in a forward or a backward pass.
struct Edge {
  std::string module;
  bool opens = false;  ///< An entry. A backward enters a module at its output.
  bool block = false;  ///< The module is one of the repeated blocks.
  /// Nothing where the sides have no tensors to compare.
  std::optional<TensorVerdict> verdict;
};

struct FirstDivergence {
  std::string module;  ///< The module whose code ran just before `edge`. Empty for the root.
  Edge edge;           ///< The first that differs.

  /// Whether the difference is too small to come from another layout, such as a transpose.
  [[nodiscard]] bool subtle() const;
};

/// The first edge at which the port and the reference diverge, if there is one.
std::optional<FirstDivergence> first_divergence(const std::vector<Edge>& edges);

}  // namespace gradparity::port
