#include "schedule/evaluate.h"

#include <fmt/core.h>

#include <cstdio>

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
  channel.send(encode(given));

  // Once for the build, and once for the run.
  const Clock::time_point deadline = after(2 * request.options.timeout);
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
  } else if (died) {
    seen.failure = {FailureKind::died, "the process ended with " + exit_status};
  } else {
    seen.failure = {FailureKind::hung,
                    fmt::format("no result after {} s", 2 * request.options.timeout)};
  }
  if (seen.failure && seen.failure->kind == FailureKind::bad_subject) {
    throw UsageError{seen.failure->message};
  }
  seen.printed = output.take();
  return seen;
}

void answer_evaluation(Host& host, const Assignment& job, Channel& channel) {
  // Read first, so that the sender does not block past its deadline while the subject is built.
  auto given = decode<port::Given>(channel.receive().value());
  given.threads = job.threads;
  port::Evaluation seen;
  try {
    host.open(job.subject, job.options);
    host.evaluate(given, seen);
  } catch (const HostError& error) {
    seen = {.failure = error.failure};
  }
  std::fflush(nullptr);
  channel.send(encode(seen));
}

}  // namespace gradparity
