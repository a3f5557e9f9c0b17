#pragma once

#include "port/runner.h"

namespace gradparity::port {

/// Bad input: all the reasons why the sides cannot be paired, each as one line.
struct Obstacles : UsageError {
  explicit Obstacles(std::vector<std::string> all);
  std::vector<std::string> lines;
};

/// Checks that the port trains like the reference: with the reference's weights and batches, its
/// outputs and gradients must be the same but for rounding. `sides` has the functions and the
/// reference's survey. The result has no subject yet, and one case. With `loaded`, the port has
/// read the same weights itself. Throws Obstacles, and UsageError for rules that do not fit the
/// names.
ModelResult compare_port(Sides sides, const Renames& rename, bool loaded = false);

}  // namespace gradparity::port
