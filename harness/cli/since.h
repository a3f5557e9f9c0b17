#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "dependencies.h"
#include "dependencies/record.h"

namespace gradparity::cli {

/// What a run takes over from an earlier report.
struct TakenOver {
  std::map<size_t, ModelResult> models;               ///< By the index of their request.
  std::map<size_t, DependencyRecord::Entry> entries;  ///< What those depend on.
  DependencyRecord record;                            ///< The earlier run's.
  /// Why each other subject runs again, in a line for each reason.
  std::vector<std::string> reasons;
};

/// Takes each subject of which nothing that it depends on has changed. A folder with no usable
/// report gives none, as in the first run of a CI job.
TakenOver take_over(const std::filesystem::path& folder, const std::vector<Request>& requests,
                    Inspectors& inspectors);

}  // namespace gradparity::cli
