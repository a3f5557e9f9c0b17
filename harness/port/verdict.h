#pragma once

#include "port/runner.h"

namespace gradparity::port {

/// Compares the sides in all their steps. Adds to `result` the counts, the findings with their
/// places, and the status.
void judge(const Sides& sides, CaseResult& result);

/// Fills in `result` for a side that did not run. The port's own exception is a finding.
void report_failure(const Failure& failure, const std::string& printed, bool of_port,
                    CaseResult& result);

}  // namespace gradparity::port
