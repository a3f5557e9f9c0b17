#include "schedule/tuned_parent.h"

#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "recording/spill_file.h"
#include "recording/system_memory.h"
#include "schedule/cuda_driver.h"
#include "schedule/group.h"

namespace gradparity {
namespace {

/// Neither a thread nor CUDA's context would survive a fork.
bool can_fork() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")) == 1 &&
         !cuda_has_started();
}

/// Says that it is ready, and then answers each order with its run. It ends where it cannot.
[[noreturn]] void serve_orders(Host& host, Channel& worker, const Trial& tuned, double timeout) {
  spill_file::forget_adopted();
  try {
    if (!host.tune(tuned) || !can_fork()) _exit(0);
    std::fflush(nullptr);
    worker.send("ready");
    while (const auto message = worker.receive()) {
      const auto order = decode<TrialOrder>(*message);
      Group group(host, {.count = order.ranks, .threads = order.threads});
      worker.send(encode(group.run(order.trial, timeout)));
    }
  } catch (const std::exception&) {
    _exit(1);  // The trial will meet the same failure in a fork of the worker, and report it.
  }
  _exit(0);
}

}  // namespace

TunedParent::TunedParent(Host& host, const Trial& trial, double timeout) {
  auto [ours, theirs] = Channel::pair();
  const Fd writer = capture_.take_writer();
  const pid_t worker = getpid();
  std::fflush(nullptr);
  pid_ = host.fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ == 0) {
    settle_child(writer.get(), worker, SIGKILL);
    std::signal(SIGHUP, SIG_DFL);
    serve_orders(host, theirs, trial, timeout);
  }
  channel_ = std::move(ours);
  theirs = Channel();
  if (!receive(after(timeout))) stop();
  output_ = capture_.take();
}

void TunedParent::stop() {
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  collect_later(std::exchange(pid_, -1));
}

TunedParent::~TunedParent() { stop(); }

std::optional<std::string> TunedParent::receive(Clock::time_point deadline) {
  while (Clock::now() < deadline && !channel_.closed() && !exhausts_memory(pid_)) {
    // A child of the subject may hold the channel open after this parent has died.
    wait_readable({channel_.fd(), capture_.fd()}, std::min(deadline, after(0.1)));
    capture_.drain();
    if (auto message = channel_.poll()) return message;
    if (waitpid(pid_, nullptr, WNOHANG) != 0) {
      pid_ = -1;
      break;
    }
  }
  return {};
}

std::optional<Run> TunedParent::run(const TrialOrder& order) {
  if (pid_ < 0) return {};
  channel_.send(encode(order));
  // The group times each step itself.
  auto message = receive(Clock::time_point::max());
  if (!message) {
    stop();
    return {};
  }
  auto run = decode<Run>(std::move(*message));
  spill_file::adopt_tensors(run);
  run.output.insert(0, output_);
  return run;
}

}  // namespace gradparity
