#pragma once

#include <optional>

#include "diagnosis/context.h"

// Each detector looks for the signs of one cause in the trace, and confirms it by an intervention.
// It gives nothing unless both agree.

namespace gradparity::detectors {

using Found = std::optional<Diagnosis>;

// switches.cpp: checkpointing does not run as it was asked to.
Found switch_ignored(DiagnosisContext& context);
Found flavour_ignored(DiagnosisContext& context);
Found activations_retained(DiagnosisContext& context);

// ranks.cpp: a gradient is accumulated more often than a wrapper or a hook expects.
Found wrapper(DiagnosisContext& context);
Found gradient_hook(DiagnosisContext& context);

// devices.cpp: the fault comes with the device, or with a library's checkpoint.
Found device_unknown(DiagnosisContext& context);
Found recomputation_removed(DiagnosisContext& context);
Found emptied_input(DiagnosisContext& context);
Found thread_local_lost(DiagnosisContext& context);

// paths.cpp: other code runs with checkpointing than without.
Found leaf_edited(DiagnosisContext& context);
Found different_path(DiagnosisContext& context);
Found custom_function(DiagnosisContext& context);
Found grad_mode(DiagnosisContext& context);
Found different_backward(DiagnosisContext& context);

// features.cpp: another feature of torch does not go together with the checkpoint.
Found func_transform(DiagnosisContext& context);
Found saved_tensor_hooks(DiagnosisContext& context);
Found selective_policy(DiagnosisContext& context);
Found backward_in_region(DiagnosisContext& context);

// replay.cpp: recomputation does not get what the forward had.
Found autocast_cache(DiagnosisContext& context);
Found inplace_edit(DiagnosisContext& context);
Found output_edited(DiagnosisContext& context);
Found early_stop(DiagnosisContext& context);
Found not_repeatable(DiagnosisContext& context);

// external_state.cpp: the same, for state that autograd does not track.
Found changed_state(DiagnosisContext& context);

// edges.cpp: the graph is cut at the edge of a reentrant region.
Found frozen_inputs(DiagnosisContext& context);
Found reentrant_grad(DiagnosisContext& context);
Found hidden_tensor(DiagnosisContext& context);
Found unused_output(DiagnosisContext& context);
/// A tensor that the loss needs and that leaves a region unseen. A fix that gives regions a graph,
/// as `with_graphs` does, removes this fault along with the one that it was made for.
std::vector<Diagnosis> results_without_graph(DiagnosisContext& context, const Trial& with_graphs);

/// What is known when no detector fits.
Diagnosis unknown(DiagnosisContext& context);
/// The same for a run that left no record, because its enable method raised or its process died.
Diagnosis untraceable(DiagnosisContext& context);

}  // namespace gradparity::detectors
