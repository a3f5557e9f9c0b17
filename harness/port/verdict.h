#pragma once

#include "port/evidence.h"

namespace gradparity::port {

/// Adds to `result` what the verdicts show: counts, findings with their place, and the status.
/// `blocks` are the port's repeated blocks.
void judge(const Evidence& evidence, const Renames& rename, const std::vector<std::string>& blocks,
           CaseResult& result);

/// Adds a finding, or a note if they do not train, for the parameters that only one side has.
/// `run` is that side's evaluation with a backward, or null if there was none. `others` are the
/// names that only the other side has.
void list_one_sided(const std::vector<std::string>& names, bool in_port, const Evaluation* run,
                    const std::vector<std::string>& others, CaseResult& result);

}  // namespace gradparity::port
