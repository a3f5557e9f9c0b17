#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace gradparity::cli {

/// Notices saves of the files that a run has read.
class Watch {
 public:
  /// Call before a run reads anything.
  void begin_run();
  /// A file that was saved since `begin_run` counts as changed, since the run may have missed that.
  void add(const std::vector<std::string>& files);

  /// Those that have changed since `begin_run`.
  [[nodiscard]] std::vector<std::string> changed() const;
  /// Waits until a file has changed and the editor has finished writing. Returns those changed.
  [[nodiscard]] std::vector<std::string> wait() const;

 private:
  using Time = std::filesystem::file_time_type;
  using Stamps = std::map<std::string, std::pair<Time, uintmax_t>>;

  [[nodiscard]] Stamps now() const;

  Stamps stamps_;
  Time begun_;
};

}  // namespace gradparity::cli
