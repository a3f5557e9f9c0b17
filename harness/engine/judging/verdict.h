#pragma once

#include <string>

#include "judging/effect.h"

namespace gradparity {

/// Runs both trials, and the experiments that their differences call for. The findings have their
/// kinds and no causes yet.
CaseResult judge(TrialCache& trials, const Comparison& comparison);

/// "raises in the backward of step 1: ...", with the rank if there are several.
std::string describe_failure(const Run& run);

/// Whether the two sides differ in a way that rounding cannot explain.
bool is_plain_fault(const Delta& delta);

bool has_kind(const CaseResult& result, Kind kind);

}  // namespace gradparity
