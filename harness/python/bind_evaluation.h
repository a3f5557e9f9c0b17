#pragma once

#include <nanobind/nanobind.h>

namespace gradparity {

void bind_evaluation(nanobind::module_& module);

}  // namespace gradparity
