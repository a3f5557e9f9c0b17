#include "schedule/serve.h"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "schedule/cuda_driver.h"
#include "schedule/process.h"

namespace gradparity {
namespace {

pid_t fork_worker(WorkerService& service, Channel& scheduler) {
  Channel channel(scheduler.receive_fd());
  const Fd output = scheduler.receive_fd();
  const pid_t parent = getpid();
  const pid_t pid = service.fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  // A worker leads a process group, so that its ranks and the subject's own children end with it.
  setpgid(pid, 0);
  if (pid > 0) return pid;
  scheduler = Channel();
  accesses::begin_log();
  std::signal(SIGHUP, [](int) { kill(0, SIGKILL); });
  settle_child(output.get(), parent, SIGHUP);
  // Should memory run out, the system ends a worker or a rank, and not the run.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // The scheduler detects the worker's death when this channel closes, so forks must close it.
  static Channel* own = &channel;
  pthread_atfork(nullptr, nullptr, [] { *own = Channel(); });
  try {
    if (const auto message = channel.receive()) service.work(decode<Assignment>(*message), channel);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    _exit(1);
  }
  _exit(0);
}

Reply handle_command(WorkerService& service, Channel& scheduler, const Command& command) {
  Reply reply;
  switch (command.verb) {
    case Command::Verb::expand:
      reply.subjects = service.expand(command.requests.at(0).subject);
      break;
    case Command::Verb::warm:
      reply.environment = service.warm(command.requests);
      reply.subjects = service.sources();
      reply.started_cuda = cuda_has_started();
      break;
    case Command::Verb::fork:
      reply.number = fork_worker(service, scheduler);
      break;
    case Command::Verb::reap:
      kill(-command.pid, SIGKILL);
      waitpid(command.pid, &reply.number, 0);
      break;
    case Command::Verb::dismiss:
      kill(-command.pid, SIGKILL);
      collect_later(command.pid);
      break;
  }
  reply.accesses = accesses::take();
  return reply;
}

}  // namespace

void serve(WorkerService& service, int fd) {
  Channel scheduler(Fd(fd, "the scheduler's socket"));
  while (const auto message = scheduler.receive()) {
    try {
      scheduler.send(encode(handle_command(service, scheduler, decode<Command>(*message))));
    } catch (const std::exception& error) {
      scheduler.send(encode(Reply{error.what()}));
    }
  }
}

}  // namespace gradparity
