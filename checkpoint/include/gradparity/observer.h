#pragma once

#include <gradparity/checkpoint.h>

#include <cstdint>
#include <optional>

namespace gradparity {

/// One call of checkpoint().
struct CheckpointCall {
  /// Unique in the process. A region within another is a new one each time the outer one runs.
  std::uint64_t id = 0;
  CallSite site;
  RegionFunction function;
  CheckpointOptions options;
  /// Run `function` as a plain call, which is never recomputed. Starts true where grad mode is off.
  bool bypass = false;
};

enum class Phase { forward, recomputation };

/// Lets a tool watch and steer every region in the process. Calls come from the thread that runs
/// the region, which for a recomputation on a device is one of autograd's.
class RegionObserver {
 public:
  virtual ~RegionObserver() = default;

  /// Comes first, and may change anything but the id: bypass the region, force a variant, wrap the
  /// function or replace inputs.
  virtual void plan(CheckpointCall& /*region*/, Tensors& /*inputs*/) {}

  /// The function is about to run, in the random state, autocast and grad mode that it will see.
  virtual void begin(const CheckpointCall& /*region*/, Phase /*phase*/, const Tensors& /*inputs*/) {
  }

  /// Pairs with each begin(). `outputs` is null if the function threw.
  virtual void end(const CheckpointCall& /*region*/, Phase /*phase*/, const Tensors* /*outputs*/) {}

  /// A run of the autograd engine starts. `chosen` is true if it computes gradients only for
  /// listed tensors, as autograd::grad does.
  virtual void begin_backward(bool /*chosen*/) {}

  /// Pairs with each begin_backward().
  virtual void end_backward() {}
};

/// Installs `observer`, or none for null, and returns the one before. The caller keeps it alive.
RegionObserver* observe_regions(RegionObserver* observer);

}  // namespace gradparity
