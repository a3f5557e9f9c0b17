#include "schedule/evaluate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "recording/spill_file.h"

namespace gradparity {

port::Evaluation evaluate(WarmParent& parent, const Request& request, const port::Given& given) {
  Capture output;
  Channel channel;
  pid_t worker = -1;
  {
    auto [ours, theirs] = Channel::pair();
    worker = parent.fork_worker(theirs, output.take_writer());
    channel = std::move(ours);
  }
  channel.send(
      encode(Assignment{request.subject, request.options, usable_cores(), /*evaluate=*/true}));
  spill_file::open();
  channel.send_fd(spill_file::descriptor());
  channel.send(encode(given));

  // For the build, and for each step or a survey's one.
  const double timeout =
      request.options.timeout * static_cast<double>(1 + std::max<size_t>(given.steps.size(), 1));
  const Clock::time_point deadline = after(timeout);
  std::optional<std::string> answer;
  while (!answer && !channel.closed() && Clock::now() < deadline) {
    wait_readable({channel.fd(), output.fd()}, deadline);
    output.drain();
    answer = channel.poll();
  }
  const bool died = channel.closed();
  const std::string exit_status = parent.reap(worker).words;
  port::Evaluation seen;
  if (answer) {
    seen = decode<port::Evaluation>(std::move(*answer));
    each_snapshot(seen, spill_file::adopt_tensor);
  } else if (died) {
    seen.failure = {FailureKind::died, "the process ended with " + exit_status};
  } else {
    seen.failure = {FailureKind::hung, fmt::format("no result after {} s", timeout)};
  }
  if (seen.failure && seen.failure->kind == FailureKind::bad_subject) {
    throw UsageError{seen.failure->message};
  }
  seen.printed = output.take();
  return seen;
}

void answer_evaluation(Host& host, const Assignment& job, Channel& channel) {
  // Read first, so that the sender does not block past its deadline while the subject is built.
  static const Fd spilled = channel.receive_fd();
  spill_file::share(spilled.get());
  auto given = decode<port::Given>(channel.receive().value());
  each_snapshot(given, spill_file::borrow);
  given.threads = job.threads;
  port::Evaluation seen;
  try {
    if (given.task == port::Task::convert) {
      host.convert(job.subject, given, seen);
    } else {
      host.open(job.subject, job.options);
      host.evaluate(given, seen);
    }
  } catch (HostError& error) {
    error.failure.step = static_cast<int>(seen.steps.size()) - 1;
    seen = {.failure = error.failure};
  }
  std::fflush(nullptr);
  channel.send(encode(seen));
}

}  // namespace gradparity
