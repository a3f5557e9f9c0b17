#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "arguments.h"
#include "reports/expectations.h"

namespace gradparity::cli {

/// The end of `run` and of `merge`: expectations, the report folder, the summary and the status.
class Conclusion {
 public:
  static std::vector<Flag> flags();

  /// Reads the expectations now, so that a bad file is refused before any work is done.
  explicit Conclusion(const Arguments& arguments);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  /// Gives the exit status.
  int publish(Report& report) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path expected_file_;
  bool update_;
  std::optional<Expectations> expected_;
};

}  // namespace gradparity::cli
