#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace gradparity {

using Tensors = std::vector<at::Tensor>;
using RegionFunction = std::function<Tensors(const Tensors&)>;

enum class Flavour {
  /// Runs the region without a graph, and a backward pass of its own after the recomputation. It
  /// needs an input that requires grad, and supports neither autograd::grad nor double backward.
  reentrant,
  /// Records the usual graph and drops the tensors that it saves. Gradients are bit-exact.
  non_reentrant,
  /// Non-reentrant, and the region's inputs are kept in host memory until the backward pass.
  offload,
};

struct CheckpointOptions {
  Flavour flavour = Flavour::non_reentrant;
  /// Whether a recomputation restores the default generators to their state in the forward.
  bool preserve_random_state = true;
};

/// A caller's file and line. It stands in for std::source_location, which clang 14 lacks.
struct CallSite {
  const char* file = "";
  int line = 0;

  static CallSite here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

/// A region cannot give right gradients. The message starts with the region's file and line.
struct CheckpointError : std::runtime_error {
  CheckpointError(CallSite where, const std::string& problem)
      : std::runtime_error(std::string(where.file) + ":" + std::to_string(where.line) + ": " +
                           problem),
        site(where) {}
  CallSite site;
};

/// Returns `function(inputs)` without keeping its activations. The backward pass calls `function`
/// again, with the forward's random state and autocast settings, and throws CheckpointError if it
/// then makes tensors of another number, shape, dtype or device.
///
/// Inputs and outputs may be undefined or integral, and regions may nest. `function` outlives this
/// call: whatever it captures by reference must last, unchanged, until the backward pass ends.
Tensors checkpoint(RegionFunction function, Tensors inputs, CheckpointOptions options = {},
                   CallSite site = CallSite::here());

}  // namespace gradparity
