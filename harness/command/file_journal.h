#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace gradparity {

/// A scratch folder in which the processes of a command log their changes to files, through
/// preload/journal.cpp, so that those can be undone.
class FileJournal {
 public:
  FileJournal();
  FileJournal(const FileJournal&) = delete;
  FileJournal& operator=(const FileJournal&) = delete;
  /// Removes the folder, unless it holds a file that could not be put back.
  ~FileJournal();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  /// How much has been logged so far.
  [[nodiscard]] uintmax_t position() const;

  /// Undoes what was logged after `position`, last change first. The processes that made the
  /// changes must have ended.
  void undo(uintmax_t position = 0);

  /// A line for each change that could not be undone.
  [[nodiscard]] const std::vector<std::string>& problems() const { return problems_; }

 private:
  std::filesystem::path folder_;
  std::vector<std::string> problems_;
};

}  // namespace gradparity
