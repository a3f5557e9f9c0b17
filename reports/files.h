#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "reports/result.h"

namespace gradparity {

/// Whether gradparity wrote it.
bool generated(const std::filesystem::path& file);

/// Throws UsageError if something that gradparity did not write is there.
void claim_file(const std::filesystem::path& file);

/// Writes beside `path` and renames, so that a reader, a kill or a full disk meets the old file or
/// the new one, whole. Throws UsageError with the system's reason.
void replace_file(const std::filesystem::path& path, std::string_view content);

/// A lock between processes, which ends with this object or with the process. Where the file system
/// has no locks, it is always granted.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  void wait() const;
  /// False if another holds it.
  bool take() const;

 private:
  int file_;
};

/// For each model, the name of its files without their extension, such as "hf-llama-0a1b2c3d". They
/// hold only a-z, 0-9, _ and -, and no two are the same.
std::vector<std::string> model_stems(const Report& report);

/// Whether model_stems could have made it.
bool is_model_stem(std::string_view stem);

}  // namespace gradparity
