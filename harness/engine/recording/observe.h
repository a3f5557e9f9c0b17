#pragma once

#include "recording/host.h"

namespace gradparity {

/// Runs one rank of a trial in this process. What the subject raises ends up in the observation.
Observation observe(Host& host, const Trial& trial, const Rank& rank, Progress& progress);

}  // namespace gradparity
