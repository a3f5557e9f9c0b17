#pragma once

#include <gradparity/subject.h>

#include "cases/request.h"
#include "recording/evaluation.h"

namespace gradparity::native {

/// Host::evaluate for a subject that has just been built.
void evaluate_subject(const Subject& subject, const Options& options, const port::Given& given,
                      port::Evaluation& seen);

}  // namespace gradparity::native
