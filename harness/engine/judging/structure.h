#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "recording/observation.h"
#include "recording/trial.h"

namespace gradparity {

/// Whether the module or parameter at `path` is `ancestor` or lies under it.
bool within(std::string_view path, std::string_view ancestor);

/// The path without its last part.
std::string parent_of(const std::string& path);

/// The outermost repeated blocks: the members of lists, and like members of sequences.
std::vector<std::string> repeated_blocks(const Observation& model);

/// Picks blocks, adapter targets and the frozen bottom from a plain run of the subject.
Layout plan_layout(const Observation& survey);

struct Coverage {
  std::vector<std::string> uncovered;  ///< Blocks that ran, with no part in a region.
  std::vector<std::string> unreached;  ///< Blocks that never ran.
};
Coverage coverage(const Observation& checkpointed, const std::vector<std::string>& blocks);

/// The parameters whose gradient one backward accumulates more often than in the control.
std::vector<std::string> accumulated_repeatedly(const StepRecord& step, const StepRecord& control);

/// Whether a module with a trained parameter is called in the region's forward.
bool trains_inside(const Observation& run, const StepRecord& step, const Region& region);

/// Calls of modules in the backward that the forward called too, and that belong to no region: the
/// work of a checkpoint that is made of hooks.
int64_t recomputations_by_hooks(const Observation& run);

/// The outermost module that a region's forward calls, or else the one that made the region.
int block_of(const StepRecord& step, const Region& region);

}  // namespace gradparity
