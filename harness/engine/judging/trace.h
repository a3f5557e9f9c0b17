#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recording/observation.h"

namespace gradparity {

using Ops = std::vector<const Op*>;

/// Whether `span` is `outer`, or runs as part of the same pass inside it.
bool inside(const StepRecord& step, int span, int outer);

/// The operators of one span, without those of other recomputations that ran meanwhile.
Ops ops_of(const StepRecord& step, int span);

/// The operators of a step's forward.
Ops forward_ops(const StepRecord& step);

/// Two operators that correspond. One is null where only the other side has it.
struct Aligned {
  const Op* first = nullptr;
  const Op* second = nullptr;
};

/// Pairs operators of one name and module, keeping their order.
std::vector<Aligned> align(const Ops& first, const Ops& second);

/// Whether both operators got the same values and arguments. Needs a full trace.
bool same_operands(const Op& first, const Op& second);

/// The point at which two runs of the same code diverge.
struct Divergence {
  enum class How { operators, type, value };
  How how = How::value;
  Aligned ops;
  int step = 0;
  int region = -1;        ///< Set when a recomputation diverges from its forward.
  bool by_hooks = false;  ///< The same for a recomputation that belongs to no region.

  /// The operator to point at. A recomputed one may have no line of the subject above it.
  [[nodiscard]] const Op& op() const {
    const bool placed = ops.second != nullptr && !ops.second->site.file.empty();
    return placed || ops.first == nullptr ? *ops.second : *ops.first;
  }
};

/// `values` finds the first result that differs, or the place where the operators themselves do.
/// `results` passes over operators that only one side has, and those that part at the very end.
/// `graph` is like `results`, but only for results that require a gradient.
/// `types` finds only a floating result of another dtype.
enum class Sought { values, results, graph, types };

/// The first divergence of a recomputation from its forward, by step and then in forward order.
std::optional<Divergence> recomputation_divergence(const Observation& run, Sought sought);

/// The same for a checkpoint that is made of hooks: the first operator of a module in the backward
/// whose result the forward never had at that place.
std::optional<Divergence> hook_recomputation_divergence(const Observation& run,
                                                        Sought sought = Sought::values);

/// The first divergence of the checkpointed forward from the control's.
std::optional<Divergence> forward_divergence(const Observation& control,
                                             const Observation& checkpointed, Sought sought);

/// "`linear` in blocks.1 gives float32 in the recomputation and bfloat16 in the forward"
std::string describe(const Divergence& divergence, const Observation& run);

/// The first custom Function that the checkpointed run calls and its control does not, or null.
const Region* own_function(const Observation& run, const Observation& control);

/// With a capital and a full stop.
std::string sentence(std::string words);

/// "blocks.1", or "the root module".
std::string describe_module(const Observation& run, int module);

}  // namespace gradparity
