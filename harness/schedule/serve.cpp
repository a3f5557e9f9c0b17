#include "schedule/serve.h"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "diagnosis/diagnose.h"
#include "judging/checker.h"
#include "judging/self_test.h"
#include "schedule/evaluate.h"
#include "schedule/fork_runner.h"
#include "schedule/messages.h"
#include "schedule/torchrun.h"

namespace gradparity {
namespace {

void answer_cases(Channel& channel, const auto& check) {
  while (const auto message = channel.receive()) {
    for (const Mode& mode : decode<std::vector<Mode>>(*message)) channel.send(encode(check(mode)));
  }
}

constexpr double kSelfTestSeconds = 120;

/// In a fork, since the warm parent itself must run nothing. Empty if every hook works.
std::string self_test_problem(Host& host) {
  auto [ours, theirs] = Channel::pair();
  Capture output;
  const Fd writer = output.take_writer();
  const pid_t parent = getpid();
  const pid_t pid = host.fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid == 0) {
    settle_child(writer.get(), parent, SIGKILL);
    try {
      theirs.send(run_self_test(host).value_or(""));
    } catch (const std::exception& error) {
      theirs.send(error.what());
    }
    _exit(0);
  }
  theirs = Channel();
  const Clock::time_point deadline = after(kSelfTestSeconds);
  std::optional<std::string> answer;
  while (!answer && !ours.closed() && Clock::now() < deadline) {
    wait_readable({ours.fd(), output.fd()}, deadline);
    output.drain();
    answer = ours.poll();
  }
  kill(pid, SIGKILL);
  collect_later(pid);
  return answer.value_or("its process gave no result");
}

void work(Host& host, Channel& channel, const std::string& self_test) {
  const auto message = channel.receive();
  if (!message) return;
  const auto job = decode<Assignment>(*message);
  if (job.evaluate) return answer_evaluation(host, job, channel);
  bool reusable = false;
  std::optional<Failure> failure;
  try {
    if (!self_test.empty())
      throw HostError({FailureKind::internal, "its self-test fails here: " + self_test});
    reusable = host.open(job.subject, job.options);
  } catch (const HostError& error) {
    failure = error.failure;
  }
  std::fflush(nullptr);
  const bool bad = failure && failure->kind == FailureKind::bad_subject;
  channel.send(encode(Opened{bad ? failure->message : "", host.sources()}));
  std::optional<JoinedRunner> joined;
  if (const auto rank = torchrun_rank()) {
    joined.emplace(host, *rank, job.options.timeout, reusable);
    failure = joined->meet(job.subject, failure);
  }
  if (failure) {
    channel.send(encode(Surveyed{}));
    answer_cases(channel, [&](const Mode&) {
      const bool ours = failure->kind == FailureKind::internal;
      std::string reason =
          (ours ? "a fault in gradparity itself: " : "it cannot be built: ") + failure->message;
      if (const Site& site = failure->site; !ours && !site.file.empty()) {
        reason += fmt::format(" (at {}:{})", std::filesystem::path(site.file).filename().string(),
                              site.line);
      }
      return skipped_result(*failure, reason);
    });
    return;
  }
  ForkRunner runner(host, job.options, job.threads, reusable);
  Checker checker(joined ? *joined : static_cast<Runner&>(runner), Diagnoser{}, job.options);
  const ModelResult& model = checker.model();
  channel.send(
      encode(Surveyed{model.model_class, model.parameters, model.notes, checker.configuration()}));
  answer_cases(channel, [&](const Mode& mode) { return checker.check(mode); });
}

pid_t fork_worker(Host& host, Channel& scheduler) {
  static const std::string self_test = self_test_problem(host);
  Channel channel(scheduler.receive_fd());
  const Fd output = scheduler.receive_fd();
  const pid_t parent = getpid();
  const pid_t pid = host.fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  // A worker leads a process group, so that its ranks and the subject's own children end with it.
  setpgid(pid, 0);
  if (pid > 0) return pid;
  scheduler = Channel();
  std::signal(SIGHUP, [](int) { kill(0, SIGKILL); });
  settle_child(output.get(), parent, SIGHUP);
  // Should memory run out, the system ends a worker or a rank, and not the run.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // The scheduler sees the worker's death by this channel's end, so no fork may keep it open.
  static Channel* own = &channel;
  pthread_atfork(nullptr, nullptr, [] { *own = Channel(); });
  try {
    work(host, channel, self_test);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    _exit(1);
  }
  _exit(0);
}

Reply handle_command(Host& host, Channel& scheduler, const Command& command) {
  Reply reply;
  switch (command.verb) {
    case Command::Verb::expand:
      reply.subjects = host.expand(command.requests.at(0).subject);
      break;
    case Command::Verb::warm:
      reply.environment = host.warm(command.requests);
      reply.subjects = host.sources();
      break;
    case Command::Verb::fork:
      reply.number = fork_worker(host, scheduler);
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
  return reply;
}

}  // namespace

void serve(Host& host, int fd) {
  Channel scheduler(Fd(fd, "the scheduler's socket"));
  while (const auto message = scheduler.receive()) {
    try {
      scheduler.send(encode(handle_command(host, scheduler, decode<Command>(*message))));
    } catch (const std::exception& error) {
      scheduler.send(encode(Reply{error.what()}));
    }
  }
}

}  // namespace gradparity
