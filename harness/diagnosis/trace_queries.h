#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/context.h"
#include "judging/structure.h"
#include "judging/trace.h"

// Queries on a trace that several detectors share.

namespace gradparity {

/// The forward operator that first gave this tensor, or null.
const Op* producer(const StepRecord& step, uint64_t tensor);

/// Whether the operator edits this storage in place. That counts for autograd even if it leaves the
/// values equal.
bool edits(const Op& op, uint64_t storage);

/// The first use of this feature, in the setup or in a step, or null.
const FeatureUse* first_use(const Observation& trace, Feature feature);

/// The outermost modules that both the forward and the backward call, outside any checkpoint that
/// was handed them.
std::vector<int> modules_recomputed_by_hand(const Observation& run);

/// The first call of one of those in the backward, or null.
const Call* first_recomputation_by_hand(const Observation& run);

/// Whether the line is in an installed library, and so not the user's own.
bool is_installed(const Site& site);

/// If the operator's line is in a library: the innermost call of a module around it that the user's
/// own code makes. Otherwise null.
const Call* users_call(const StepRecord& step, const Observation& trace, const Op& op);

/// The first divergence of any kind of recomputation from its forward.
std::optional<Divergence> any_recomputation_divergence(const Observation& trace);

/// "`linear` at model.py:12"
std::string describe_op(const Op& op);

/// "the region around blocks.1"
std::string describe_region(const Observation& run, const StepRecord& step, const Region& region);

/// "model.py:12", or "an unknown line".
std::string describe_site(const Site& site);

/// Whether any region of the run has a backward pass of its own.
bool runs_reentrant(const Observation& run);

/// The writes that the enable method made, in order.
std::vector<Write> switch_writes(DiagnosisContext& context);

/// The line of the enable method that left `option` at `value`, such as use_reentrant at True.
std::optional<Site> line_that_sets(DiagnosisContext& context, const std::string& option,
                                   const std::string& value);

/// The last region that fails when it alone is checkpointed, or -1.
int faulty_region(DiagnosisContext& context);

}  // namespace gradparity
