#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "diagnosis/diagnose.h"
#include "judging/checker.h"
#include "judging/determinism.h"
#include "judging/self_test.h"
#include "schedule/cuda_driver.h"
#include "schedule/evaluate.h"
#include "schedule/fork_runner.h"
#include "schedule/messages.h"
#include "schedule/serve.h"
#include "schedule/torchrun.h"

namespace gradparity {
namespace {

void answer_cases(Channel& channel, const auto& check) {
  while (const auto message = channel.receive()) {
    for (const Mode& mode : decode<std::vector<Mode>>(*message)) {
      CaseResult result = check(mode);
      channel.send(encode(CaseEnded{std::move(result), accesses::take()}));
    }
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
      const std::string problem = run_self_test(host).value_or("");
      accesses::add_libraries();
      theirs.send(problem);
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

std::string bad_subject(const std::optional<Failure>& failure) {
  return failure && failure->kind == FailureKind::bad_subject ? failure->message : "";
}

void check_subject(Host& host, const Assignment& job, Channel& channel,
                   const std::string& self_test) {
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
  const bool started_cuda = !job.options.loads_in_trials && cuda_has_started();
  channel.send(
      encode(Opened{bad_subject(failure), host.sources(), started_cuda, accesses::take()}));
  if (started_cuda) return;
  std::optional<JoinedRunner> joined;
  if (auto rank = torchrun_rank()) {
    rank->uses_gpu = job.options.device == Device::cuda;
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
  DeterministicRunner deterministic(joined ? *joined : static_cast<Runner&>(runner));
  Survey survey = survey_subject(deterministic, job.options);
  if (survey.plain.main().calls_compiled_code && !reusable) host.warm_compiler();
  const Opened built{bad_subject(survey.plain.failure), survey.plain.main().sources};
  Checker checker(deterministic, Diagnoser(job.subject, job.options), job.options,
                  std::move(survey));
  const ModelResult& model = checker.model();
  channel.send(encode(Surveyed{model.model_class, model.parameters, model.notes,
                               checker.configuration(), "", model.config, built}));
  answer_cases(channel, [&](const Mode& mode) { return checker.check(mode); });
}

class HostService : public WorkerService {
 public:
  explicit HostService(Host& host) : host_(host) {}

  std::vector<std::string> expand(const std::string& subject) override {
    return host_.expand(subject);
  }
  std::map<std::string, std::string> warm(const std::vector<Request>& requests) override {
    return host_.warm(requests);
  }
  std::vector<std::string> sources() override { return host_.sources(); }
  pid_t fork() override {
    if (!self_test_) self_test_ = self_test_problem(host_);
    return host_.fork();
  }
  void work(const Assignment& job, Channel& channel) override {
    check_subject(host_, job, channel, *self_test_);
  }

 private:
  Host& host_;
  std::optional<std::string> self_test_;
};

}  // namespace

void serve(Host& host, int fd) {
  HostService service(host);
  serve(service, fd);
}

}  // namespace gradparity
