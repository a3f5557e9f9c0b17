#pragma once

#include <string>

#include "reports/result.h"

namespace gradparity {

// Each page holds its own style and script, loads nothing, and reads without either.

/// index.html: the totals, failures by cause, and a searchable grid of models by modes.
std::string html_index(const Report& report);

/// A page under models/: the grid, findings, remedies, plots and output of one model.
std::string html_model(const Report& report, const ModelResult& model);

}  // namespace gradparity
