#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "reports/result.h"

namespace gradparity {

struct NamedReport {
  std::string name;  ///< What errors call it.
  Report report;
};

/// The shards of one run, in any order, as the report that the whole run would have given. Whole
/// runs can be joined too, if they have no case in common. Throws UsageError for a shard that is
/// missing, given twice, cut short or of another run, and for environments that differ.
Report merge(std::vector<NamedReport> parts);

/// Reads each as read_folder does, and merges them.
Report merge_folders(const std::vector<std::filesystem::path>& folders);

}  // namespace gradparity
