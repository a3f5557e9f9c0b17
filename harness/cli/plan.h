#pragma once

#include <vector>

#include "arguments.h"
#include "cases/matrix.h"
#include "hosts.h"

// From the command line to the cases of a run.

namespace gradparity::cli {

/// The axes, and the options that say how a subject is built and run.
std::vector<Flag> plan_flags();

Axes axes_of(const Arguments& arguments);
Options options_of(const Arguments& arguments);

/// The requests for `subjects`, with suites and names such as hf:all expanded. A subject that is
/// given twice with the same options runs once. Throws UsageError before anything is run.
std::vector<Request> plan(const std::vector<std::string>& subjects, const Arguments& arguments,
                          Hosts& hosts);

}  // namespace gradparity::cli
