#include "command/file_journal.h"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <system_error>

#include "command/preload/format.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

/// Writes into the file that is there, so that its owner and its other names stay.
void copy_back(const fs::path& saved, const fs::path& path) {
  fs::copy_file(saved, path, fs::copy_options::overwrite_existing);
  fs::last_write_time(path, fs::last_write_time(saved));
  fs::remove(saved);
}

/// The change may have failed after it was logged, so each case first looks at what is there.
void undo_change(journal::Change change, const fs::path& path, const std::string& second) {
  std::error_code failed;
  switch (change) {
    case journal::created:
      // A folder that another program has put a file in stays.
      fs::remove(path, failed);
      return;
    case journal::edited:
      return copy_back(second, path);
    case journal::removed:
      if (fs::equivalent(second, path, failed)) return void(fs::remove(second));
      if (!is_there(path)) fs::rename(second, path, failed);
      if (is_there(second)) copy_back(second, path);
      return;
    case journal::removed_link:
      if (!is_there(path)) fs::create_symlink(second, path);
      return;
    case journal::removed_folder:
      if (!is_there(path) && fs::create_directory(path))
        fs::permissions(path, static_cast<fs::perms>(std::stoi(second)));
      return;
    case journal::moved:
      if (!is_there(path) && is_there(second)) fs::rename(second, path);
      return;
  }
}

}  // namespace

FileJournal::FileJournal() {
  std::string name = fs::canonical(fs::temp_directory_path()) / "gradparity-exec-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), name);
  folder_ = name;
  const std::ofstream log(folder_ / journal::kLog);
}

FileJournal::~FileJournal() {
  std::error_code ignored;
  if (problems_.empty()) fs::remove_all(folder_, ignored);
}

uintmax_t FileJournal::position() const { return fs::file_size(folder_ / journal::kLog); }

void FileJournal::undo(uintmax_t position) {
  std::ifstream log(folder_ / journal::kLog, std::ios::binary);
  log.seekg(static_cast<std::streamoff>(position));
  std::vector<std::pair<std::string, std::string>> records;
  for (std::string first, second;
       std::getline(log, first, '\0') && std::getline(log, second, '\0');) {
    records.emplace_back(first, second);
  }
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    const std::string path = record->first.substr(1);
    try {
      undo_change(static_cast<journal::Change>(record->first[0]), path, record->second);
    } catch (const fs::filesystem_error& error) {
      problems_.push_back(fmt::format("{} could not be put back as it was ({}); see {}", path,
                                      error.code().message(), record->second));
    }
  }
  fs::resize_file(folder_ / journal::kLog, position);
}

}  // namespace gradparity
