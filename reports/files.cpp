#include "reports/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <set>
#include "reports/text.h"

namespace gradparity {
namespace {

constexpr size_t kDigits = 8;
constexpr size_t kSlugLimit = 60;

std::string slug(std::string_view subject) {
  std::string out;
  for (const unsigned char c : subject) {
    if (c < 0x80 && (std::isalnum(c) != 0 || c == '_')) {
      out += static_cast<char>(std::tolower(c));
    } else if (!out.empty() && out.back() != '-') {
      out += '-';
    }
  }
  // The end of a long path says more than its start.
  if (out.size() > kSlugLimit) out.erase(0, out.find_first_not_of('-', out.size() - kSlugLimit));
  if (out.empty()) out = "model";
  return out.ends_with('-') ? out : out + '-';
}

}  // namespace

bool generated(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(std::filesystem::symlink_status(file))) return false;
  std::string head(200, '\0');
  std::ifstream(file, std::ios::binary).read(head.data(), std::ssize(head));
  return head.find(kGeneratedMark) != std::string::npos;
}

// An empty file holds nothing to lose; a shell leaves one when it redirects output.
void claim_file(const std::filesystem::path& file) {
  if (!std::filesystem::exists(std::filesystem::symlink_status(file)) || generated(file)) return;
  if (std::filesystem::is_regular_file(file) && std::filesystem::is_empty(file)) return;
  throw UsageError{fmt::format(
      "{} is in the way, and gradparity did not write it: move it, or choose another folder",
      file.string())};
}

void replace_file(const std::filesystem::path& path, std::string_view content) {
  const std::filesystem::path partial =
      path.parent_path() / fmt::format(".{}.{}.partial", path.filename().string(), getpid());
  std::ofstream out(partial, std::ios::binary);
  out << content;
  out.close();
  std::error_code error;
  if (out) {
    std::filesystem::rename(partial, path, error);
  } else {
    error.assign(errno != 0 ? errno : EIO, std::generic_category());
  }
  if (!error) return;
  std::error_code ignored;
  std::filesystem::remove(partial, ignored);
  throw UsageError{fmt::format("cannot write {}: {}", path.string(), error.message())};
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : file_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {}

FolderLock::~FolderLock() { close(file_); }

void FolderLock::wait() const { flock(file_, LOCK_EX); }

bool FolderLock::take() const {
  return flock(file_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

std::vector<std::string> model_stems(const Report& report) {
  std::vector<std::string> stems;
  std::set<std::string> taken;
  for (const ModelResult& model : report.models) {
    std::string digest = model.subject;
    std::string stem;
    do {
      digest = stable_digest(digest);
      stem = slug(model.subject) + digest.substr(digest.size() - kDigits);
    } while (!taken.insert(stem).second);
    stems.push_back(stem);
  }
  return stems;
}

bool is_model_stem(std::string_view stem) {
  const size_t dash = stem.find_last_not_of("0123456789abcdef");
  return dash != std::string_view::npos && stem[dash] == '-' && stem.size() - dash == kDigits + 1;
}

}  // namespace gradparity
