#include "schedule/prepared_parent.h"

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

/// Answers each order twice: when it is prepared, and with the run. It ends where it cannot.
[[noreturn]] void serve_orders(Host& host, Channel& worker, bool adds_adapters) {
  spill_file::forget_adopted();
  try {
    while (const auto message = worker.receive()) {
      const auto order = decode<PreparedOrder>(*message);
      const auto tuned = adds_adapters ? std::optional(order.trial) : std::nullopt;
      if (!host.prepare(order.modules, tuned) || !can_fork()) break;
      std::fflush(nullptr);
      worker.send("prepared");
      Group group(host, {.count = order.ranks, .threads = order.threads});
      worker.send(encode(group.run(order.trial, order.timeout)));
    }
  } catch (const std::exception&) {
    _exit(1);  // The trial will meet the same failure in a fork of the worker, and report it.
  }
  _exit(0);
}

}  // namespace

PreparedParent::PreparedParent(Host& host, bool adds_adapters) {
  auto [ours, theirs] = Channel::pair();
  const Fd writer = capture_.take_writer();
  const pid_t worker = getpid();
  std::fflush(nullptr);
  pid_ = host.fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ == 0) {
    settle_child(writer.get(), worker, SIGKILL);
    std::signal(SIGHUP, SIG_DFL);
    serve_orders(host, theirs, adds_adapters);
  }
  channel_ = std::move(ours);
}

PreparedParent::~PreparedParent() {
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  collect_later(pid_);
}

std::optional<std::string> PreparedParent::receive(Clock::time_point deadline) {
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

std::optional<Run> PreparedParent::run(const PreparedOrder& order) {
  channel_.send(encode(order));
  if (!receive(after(order.timeout))) return {};
  output_ += capture_.take();
  // The group times each step itself.
  auto message = receive(Clock::time_point::max());
  if (!message) return {};
  auto run = decode<Run>(std::move(*message));
  run.output.insert(0, output_);
  return run;
}

}  // namespace gradparity
