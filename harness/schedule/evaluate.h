#pragma once

#include "recording/host.h"
#include "schedule/warm_parent.h"

namespace gradparity {

/// Builds and evaluates the subject in a worker of its own. It survives whatever the subject does.
/// Throws UsageError if the subject is bad input.
port::Evaluation evaluate(WarmParent& parent, const Request& request, const port::Given& given);

/// The worker's end of that.
void answer_evaluation(Host& host, const Assignment& job, Channel& channel);

}  // namespace gradparity
