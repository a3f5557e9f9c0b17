// Preloaded into every process of a user's command. Before libc changes a file, this logs how to
// undo the change, and refuses the change if it cannot. file_journal.cpp plays the log backwards.

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "dependencies/preload/libc.h"
#include "format.h"

namespace {

using namespace gradparity::journal;

// NOLINTBEGIN(modernize-avoid-c-arrays)
using Path = char[PATH_MAX];
Path folder;
char caches[4 * PATH_MAX];

int raw_open(const char* path, int flags, mode_t mode = 0) {
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode));
}

/// Makes the path absolute and resolves its links, the last one only if `follow`.
bool resolve(int base, const char* name, bool follow, Path& out) {
  Path joined;
  const int length = name[0] == '/' || base == AT_FDCWD
                         ? snprintf(joined, PATH_MAX, "%s%s", name[0] == '/' ? "" : "./", name)
                         : snprintf(joined, PATH_MAX, "/proc/self/fd/%d/%s", base, name);
  if (length >= PATH_MAX) return false;
  if (follow && realpath(joined, out) != nullptr) return true;
  for (int end = length - 1; end > 1 && joined[end] == '/'; --end) joined[end] = '\0';
  char* last = strrchr(joined, '/');
  *last = '\0';
  Path parent;
  return realpath(last == joined ? "/" : joined, parent) != nullptr &&
         snprintf(out, PATH_MAX, "%s/%s", parent[1] == '\0' ? "" : parent, last + 1) < PATH_MAX;
}

bool is_cache(const char* path) {
  for (const char* start = caches; *start != '\0';) {
    const size_t length = strcspn(start, ":");
    if (length > 0 && strncmp(path, start, length) == 0) return true;
    start += length + (start[length] == ':' ? 1 : 0);
  }
  const bool installed_bytecode =
      strstr(path, "-packages/") != nullptr && strstr(path, "/__pycache__") != nullptr;
  return installed_bytecode || strstr(path, "/torchinductor_") != nullptr;
}

/// False for a path that is left alone, or that the call itself will refuse.
bool is_logged(int base, const char* name, bool follow, Path& path) {
  return folder[0] != '\0' && name != nullptr && resolve(base, name, follow, path) &&
         !is_cache(path);
}

bool log_change(Change change, const char* path, const char* second = "") {
  Path log;
  if (snprintf(log, PATH_MAX, "%s/%s", folder, kLog) >= PATH_MAX) return false;
  const int fd = raw_open(log, O_WRONLY | O_APPEND);
  iovec parts[] = {{&change, 1},
                   {const_cast<char*>(path), strlen(path) + 1},
                   {const_cast<char*>(second), strlen(second) + 1}};
  const bool whole = fd >= 0 && writev(fd, parts, 3) ==
                                    static_cast<ssize_t>(1 + parts[1].iov_len + parts[2].iov_len);
  if (fd >= 0) close(fd);
  return whole;
}

bool copy_file(const char* from, const char* to, const struct stat& status) {
  const int source = raw_open(from, O_RDONLY);
  const int copy = source < 0 ? -1 : raw_open(to, O_WRONLY | O_CREAT | O_EXCL, 0600);
  ssize_t sent = -1;
  while (copy >= 0 && (sent = sendfile(copy, source, nullptr, 1 << 30)) > 0) {
  }
  const timespec times[] = {status.st_atim, status.st_mtim};
  const bool whole =
      sent == 0 && fchmod(copy, status.st_mode & 07777) == 0 && futimens(copy, times) == 0;
  if (source >= 0) close(source);
  if (copy >= 0) close(copy);
  return whole;
}

bool save_file(Change change, const char* path, const struct stat& status) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  Path saved;
  if (snprintf(saved, PATH_MAX, "%s/saved-%ld-%ld.%ld", folder, syscall(SYS_gettid), now.tv_sec,
               now.tv_nsec) >= PATH_MAX)
    return false;
  const bool linked =
      change == removed && syscall(SYS_linkat, AT_FDCWD, path, AT_FDCWD, saved, 0) == 0;
  return (linked || copy_file(path, saved, status)) && log_change(change, path, saved);
}

// Each of these gives false, with errno set, if the change must not be made.

bool before_create(int base, const char* name) {
  Path path;
  struct stat status{};
  return !is_logged(base, name, false, path) || lstat(path, &status) == 0 ||
         log_change(created, path);
}

bool before_open(int base, const char* name, int flags) {
  Path path;
  struct stat status{};
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  if ((!writes && (flags & O_CREAT) == 0) || !is_logged(base, name, true, path)) return true;
  if (lstat(path, &status) != 0) return (flags & O_CREAT) == 0 || log_change(created, path);
  if (S_ISLNK(status.st_mode) && access(path, F_OK) != 0 && errno == ENOENT) {
    // The file will be made where the link points.
    Path target = {};
    if (readlink(path, target, PATH_MAX - 1) < 0) return false;
    *(strrchr(path, '/') + 1) = '\0';
    const int parent = raw_open(path, O_PATH);
    const bool allowed = before_open(parent, target, flags);
    close(parent);
    return allowed;
  }
  return !writes || !S_ISREG(status.st_mode) || access(path, W_OK) != 0 ||
         save_file(edited, path, status);
}

bool before_remove(int base, const char* name) {
  Path path;
  Path text = {};
  struct stat status{};
  if (!is_logged(base, name, false, path) || lstat(path, &status) != 0) return true;
  if (S_ISLNK(status.st_mode))
    return readlink(path, text, PATH_MAX - 1) > 0 && log_change(removed_link, path, text);
  snprintf(text, PATH_MAX, "%u", status.st_mode & 07777);
  if (S_ISDIR(status.st_mode)) return log_change(removed_folder, path, text);
  return !S_ISREG(status.st_mode) || save_file(removed, path, status);
}

bool before_rename(int from_base, const char* from_name, int to_base, const char* to_name) {
  Path from = {};
  Path to = {};
  struct stat status{};
  const bool from_logged = is_logged(from_base, from_name, false, from);
  const bool to_logged = is_logged(to_base, to_name, false, to);
  if ((!from_logged && !to_logged) || to[0] == '\0' || lstat(from, &status) != 0) return true;
  return before_remove(to_base, to_name) && log_change(moved, from, to);
}

int flags_of(const char* mode) {
  if (mode[0] != 'r') return O_WRONLY | O_CREAT;
  return strchr(mode, '+') == nullptr ? O_RDONLY : O_RDWR;
}

/// For the functions that choose a new file's name themselves.
int after_create(int fd, const char* name) {
  Path path;
  if (fd >= 0 && is_logged(AT_FDCWD, name, false, path)) log_change(created, path);
  return fd;
}

/// Runs after environment.cpp's constructor. A program may clear its variables later.
__attribute__((constructor(102))) void read_environment() {
  const char* scratch = LIBC(getenv)(kFolderVariable);
  const char* kept = LIBC(getenv)(kCachesVariable);
  if (scratch == nullptr || kept == nullptr) return;
  snprintf(folder, sizeof folder, "%s", scratch);
  snprintf(caches, sizeof caches, "%s", kept);
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name,clang-analyzer-valist.*)
#define WRAP(name, parameters, allowed, ...) \
  extern "C" int name parameters { return (allowed) ? LIBC(name)(__VA_ARGS__) : -1; }

#define WRAP_OPEN(name, parameters, base, ...) \
  DEFINE_OPEN(name, parameters, before_open(base, path, flags) ? LIBC(name)(__VA_ARGS__, mode) : -1)

#define WRAP_FOPEN(name)                                                                   \
  extern "C" FILE* name(const char* path, const char* mode) {                              \
    return before_open(AT_FDCWD, path, flags_of(mode)) ? LIBC(name)(path, mode) : nullptr; \
  }

// clang-format off
WRAP_OPEN(open, (const char* path, int flags, ...), AT_FDCWD, path, flags)
WRAP_OPEN(open64, (const char* path, int flags, ...), AT_FDCWD, path, flags)
WRAP_OPEN(openat, (int base, const char* path, int flags, ...), base, base, path, flags)
WRAP_OPEN(openat64, (int base, const char* path, int flags, ...), base, base, path, flags)
WRAP_FOPEN(fopen)
WRAP_FOPEN(fopen64)
WRAP(creat, (const char* path, mode_t mode), before_open(AT_FDCWD, path, O_WRONLY | O_CREAT), path, mode)
WRAP(creat64, (const char* path, mode_t mode), before_open(AT_FDCWD, path, O_WRONLY | O_CREAT), path, mode)
WRAP(truncate, (const char* path, off_t size), before_open(AT_FDCWD, path, O_WRONLY), path, size)
WRAP(truncate64, (const char* path, off64_t size), before_open(AT_FDCWD, path, O_WRONLY), path, size)
WRAP(mkdir, (const char* path, mode_t mode), before_create(AT_FDCWD, path), path, mode)
WRAP(mkdirat, (int base, const char* path, mode_t mode), before_create(base, path), base, path, mode)
WRAP(link, (const char* from, const char* to), before_create(AT_FDCWD, to), from, to)
WRAP(linkat, (int from_base, const char* from, int base, const char* to, int flags), before_create(base, to), from_base, from, base, to, flags)
WRAP(symlink, (const char* text, const char* path), before_create(AT_FDCWD, path), text, path)
WRAP(symlinkat, (const char* text, int base, const char* path), before_create(base, path), text, base, path)
WRAP(unlink, (const char* path), before_remove(AT_FDCWD, path), path)
WRAP(unlinkat, (int base, const char* path, int flags), before_remove(base, path), base, path, flags)
WRAP(rmdir, (const char* path), before_remove(AT_FDCWD, path), path)
WRAP(remove, (const char* path), before_remove(AT_FDCWD, path), path)
WRAP(rename, (const char* from, const char* to), before_rename(AT_FDCWD, from, AT_FDCWD, to), from, to)
WRAP(renameat, (int from_base, const char* from, int base, const char* to), before_rename(from_base, from, base, to), from_base, from, base, to)
WRAP(renameat2, (int from_base, const char* from, int base, const char* to, unsigned flags), before_rename(from_base, from, base, to), from_base, from, base, to, flags)
extern "C" int mkstemp(char* name) { return after_create(LIBC(mkstemp)(name), name); }
extern "C" int mkostemp(char* name, int flags) { return after_create(LIBC(mkostemp)(name, flags), name); }
// clang-format on
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name,clang-analyzer-valist.*)
