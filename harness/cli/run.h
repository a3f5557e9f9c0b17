#pragma once

#include "arguments.h"
#include "schedule/scheduler.h"

// What `port` and `exec` share with `run`.

namespace gradparity::cli {

/// With no models yet, and none of the libraries' versions.
Report new_report(const Options& options);

/// A flag that `exec` sets. Its run is no shard, even in a Slurm array, and cannot be resumed.
inline constexpr const char* kSingleCommand = "single command";

/// What `gradparity run` does. Gives the exit status.
int run_subjects(const Arguments& arguments);

Schedule run_with_progress(const std::vector<Job>& jobs, int workers,
                           const Listener& listener = {});

}  // namespace gradparity::cli
