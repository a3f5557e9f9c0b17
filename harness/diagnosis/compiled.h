#pragma once

#include <string>

#include "diagnosis/context.h"

// Failures of cases that run under torch.compile.

namespace gradparity {

/// Whether `other`, the result of the same case with another compiler or none, shows the failure.
bool shows_failure(DiagnosisContext& context, const CaseResult& other);

/// A sentence on whether the failure shows in eager mode, and with the aot_eager backend.
std::string describe_backends(DiagnosisContext& context, bool shows_eagerly);

/// The compiler's part in a failure that eager mode does not show, with its fact.
Diagnosis find_compilers_part(DiagnosisContext& context);

}  // namespace gradparity
