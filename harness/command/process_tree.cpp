#include "command/process_tree.h"

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <thread>

namespace gradparity {
namespace {

/// The parent of each living process.
std::map<pid_t, pid_t> parents() {
  std::map<pid_t, pid_t> all;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    std::string line;
    if (std::isdigit(name[0]) == 0 || !std::getline(std::ifstream(entry.path() / "stat"), line))
      continue;
    // The program's name comes first, in brackets, and may hold any character.
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent && state != 'Z') all[std::stoi(name)] = parent;
  }
  return all;
}

}  // namespace

std::vector<pid_t> descendants(pid_t root) {
  const std::map<pid_t, pid_t> all = parents();
  std::vector<pid_t> found{root};
  for (size_t next = 0; next < found.size(); ++next) {
    for (const auto& [pid, parent] : all) {
      if (parent == found[next]) found.push_back(pid);
    }
  }
  return {found.begin() + 1, found.end()};
}

void kill_descendants(pid_t root) {
  // All are stopped first, so that none can start another or react to the end of one.
  std::set<pid_t> stopped;
  for (bool more = true; more;) {
    more = false;
    for (const pid_t pid : descendants(root))
      more |= kill(pid, SIGSTOP) == 0 && stopped.insert(pid).second;
  }
  for (const pid_t pid : stopped) kill(pid, SIGKILL);
  while (!stopped.empty()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const std::map<pid_t, pid_t> alive = parents();
    std::erase_if(stopped, [&](pid_t pid) { return !alive.contains(pid); });
  }
}

}  // namespace gradparity
