#pragma once

#include "schedule/scheduler.h"

// What `port` shares with `run`.

namespace gradparity::cli {

/// With no models yet, and none of the libraries' versions.
Report new_report(const Options& options);

Schedule run_with_progress(const std::vector<Job>& jobs, int workers,
                           const Listener& listener = {});

}  // namespace gradparity::cli
