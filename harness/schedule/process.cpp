#include "schedule/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>

namespace gradparity {
namespace {

constexpr size_t kKeptAtEachEnd = 8192;

}  // namespace

Clock::time_point after(double seconds) {
  const std::chrono::duration<double> span(std::min(seconds, 1e8));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(span);
}

void wait_readable(const std::vector<int>& fds, Clock::time_point deadline) {
  std::vector<pollfd> waits;
  waits.reserve(fds.size());
  for (const int fd : fds) waits.push_back({fd, POLLIN, 0});
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  ::poll(waits.data(), waits.size(), static_cast<int>(std::clamp<int64_t>(left, 0, 60'000)));
}

void settle_child(int fd, pid_t parent, int signal) {
  prctl(PR_SET_PDEATHSIG, signal);
  if (getppid() != parent) _exit(1);
  const Fd nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "/dev/null");
  dup2(nothing.get(), STDIN_FILENO);
  dup2(fd, STDOUT_FILENO);
  dup2(fd, STDERR_FILENO);
  // A crash is an ordinary result here, and a core of torch takes gigabytes.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
}

void collect_later(pid_t pid) {
  static std::vector<pid_t> unreaped;
  std::erase_if(unreaped, [](pid_t old) { return waitpid(old, nullptr, WNOHANG) != 0; });
  unreaped.push_back(pid);
}

std::string describe_exit(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exit status {}", WEXITSTATUS(status));
  return fmt::format("signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

bool killed_from_outside(int status) {
  constexpr std::array kSignals{SIGKILL, SIGTERM, SIGINT, SIGHUP};
  return WIFSIGNALED(status) && std::ranges::contains(kSignals, WTERMSIG(status));
}

int cores_in_quota(const std::filesystem::path& cgroup) {
  double quota = 0;
  double period = 0;
  // With no limit, the quota is "max" in cgroup v2 and -1 in v1.
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {
    std::ifstream(cgroup / "cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(std::ceil(quota / period)) : INT_MAX;
}

int usable_cores() {
  cpu_set_t cores;
  const int allowed = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  return std::min(allowed, cores_in_quota("/sys/fs/cgroup"));
}

Capture::Capture() {
  std::array ends{-1, -1};
  const int made = pipe2(ends.data(), O_CLOEXEC);
  reader_ = Fd(made < 0 ? made : ends[0], "pipe");
  writer_ = Fd(ends[1], "pipe");
  fcntl(fd(), F_SETFL, O_NONBLOCK);
}

void Capture::drain() {
  std::array<char, 65536> chunk;
  // Bounded, so that a child that never stops printing cannot keep us from its deadline.
  for (int round = 0; round < 16 && fd() >= 0; ++round) {
    const ssize_t got = read(fd(), chunk.data(), chunk.size());
    if (got == 0) reader_ = Fd();
    if (got <= 0) return;
    text_.append(chunk.data(), got);
    if (text_.size() > 2 * kKeptAtEachEnd) {
      const size_t extra = text_.size() - 2 * kKeptAtEachEnd;
      text_.erase(kKeptAtEachEnd, extra);
      dropped_ += extra;
    }
  }
}

std::string Capture::take() {
  drain();
  if (const size_t dropped = std::exchange(dropped_, 0); dropped > 0) {
    text_.insert(kKeptAtEachEnd, fmt::format("\n[{} bytes left out]\n", dropped));
  }
  return std::exchange(text_, {});
}

}  // namespace gradparity
