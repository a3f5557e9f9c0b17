#pragma once

#include <nanobind/nanobind.h>

#include "recording/evaluation.h"

namespace gradparity {

/// Adds the class Evaluation.
void bind_evaluation(nanobind::module_& module);

/// Each tensor is (bytes, dtype, shape), and valid while `given` lives.
nanobind::dict members(const port::Given& given);

}  // namespace gradparity
