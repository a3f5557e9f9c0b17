#pragma once

#include <optional>

#include "diagnosis/inquiry.h"

// Each suspect looks for the signs of one cause in the trace, and confirms it by an intervention.
// It gives nothing unless both agree.

namespace gradparity::suspects {

using Found = std::optional<Diagnosis>;

// switches.cpp: checkpointing does not run as it was asked to.
Found switch_ignored(Inquiry& inquiry);
Found flavour_ignored(Inquiry& inquiry);
Found activations_retained(Inquiry& inquiry);

// ranks.cpp: the case fails only in a distributed wrapper.
Found wrapper(Inquiry& inquiry);

// devices.cpp: the checkpoint does not suit the device, or the library's own has a catch.
Found device_unknown(Inquiry& inquiry);
Found recomputation_removed(Inquiry& inquiry);
Found emptied_input(Inquiry& inquiry);

// paths.cpp: other code runs with checkpointing than without.
Found leaf_edited(Inquiry& inquiry);
Found different_path(Inquiry& inquiry);
Found custom_function(Inquiry& inquiry);
Found grad_mode(Inquiry& inquiry);

// replay.cpp: recomputation does not get what the forward had.
Found autocast_cache(Inquiry& inquiry);
Found inplace_edit(Inquiry& inquiry);
Found early_stop(Inquiry& inquiry);

// slots.cpp: the same, for state outside autograd's sight.
Found changed_slot(Inquiry& inquiry);

// edges.cpp: the graph is cut at the edge of a reentrant region.
Found frozen_inputs(Inquiry& inquiry);
Found reentrant_grad(Inquiry& inquiry);
Found hidden_tensor(Inquiry& inquiry);
Found unused_output(Inquiry& inquiry);

/// What is known when no suspect fits.
Diagnosis unknown(Inquiry& inquiry);
/// The same for a run that left no record, because its switch raised or its process died.
Diagnosis untraceable(Inquiry& inquiry);

}  // namespace gradparity::suspects
