#pragma once

#include <string>
#include <vector>

#include "diagnosis/context.h"
#include "judging/trace.h"

// Follows a value that differs back to where it came from. Each result is a list of sentences.

namespace gradparity {

/// That of a parameter, a buffer or other state; or empty.
std::string name_of(const Observation& trace, const Value& value);

/// "`blocks.0.weight`", or "input 2".
std::string describe_input(const Observation& trace, const Op& op, std::ptrdiff_t index);

/// `first` and `second` hold the two operators. They are one trace if it is a recomputation's.
std::vector<std::string> origin_of(const Divergence& divergence, const Observation& first,
                                   const Observation& second);

/// For an operator that raises: where its first input was made.
std::vector<std::string> origin_of_inputs(const Observation& trace, const StepRecord& step,
                                          const Op& op);

/// "`blocks.0.scale` is 1.0 in the forward and 0.5 in the recomputation."
std::string describe_change(const Change& change);

/// The external state that changed between a region's two passes, with the lines that wrote it.
/// -1 stands for any region.
std::vector<std::string> changed_between_passes(DiagnosisContext& context, int region);

}  // namespace gradparity
