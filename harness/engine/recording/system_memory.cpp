#include "recording/system_memory.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace gradparity {
namespace {

/// The number after the word `key`, or with no key the first; `otherwise` if there is none.
int64_t figure(const char* path, const std::string& key, int64_t otherwise) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? number : otherwise;
}

}  // namespace

int64_t available_memory() {
  constexpr int64_t kNoLimit = int64_t{1} << 50;
  const int64_t limit = figure("/sys/fs/cgroup/memory.max", "", kNoLimit);
  const int64_t used = figure("/sys/fs/cgroup/memory.stat", "anon", 0);
  return std::min(figure("/proc/meminfo", "MemAvailable:", kNoLimit / 1024) * 1024, limit - used);
}

bool exhausts_memory(pid_t process) {
  constexpr int64_t kReserve = int64_t{1} << 29;
  const std::string status = "/proc/" + std::to_string(process) + "/status";
  return figure(status.c_str(), "RssAnon:", 0) * 1024 > 4 * kReserve &&
         available_memory() < kReserve;
}

}  // namespace gradparity
