#include "schedule/group.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "recording/observe.h"
#include "recording/system_memory.h"
#include "schedule/messages.h"

namespace gradparity {
namespace {

/// When ranks fail together, wait this long so that the lowest is reported, not the fastest.
constexpr double kGraceSeconds = 0.2;

std::shared_ptr<Progress[]> shared_progress(int ranks) {
  const size_t bytes = ranks * sizeof(Progress);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {static_cast<Progress*>(memory), [bytes](Progress* start) { munmap(start, bytes); }};
}

[[noreturn]] void serve_trials(Host& host, Channel& channel, const Rank& rank, Progress& progress) {
  try {
    while (const auto message = channel.receive()) {
      const auto trial = decode<Trial>(*message);
      Observation seen = observe(host, trial, rank, progress);
      if (trial.survey) seen.sources = host.sources();
      accesses::add_libraries();
      seen.can_run_again = !seen.failure && host.unload();
      std::fflush(nullptr);
      channel.send(encode(seen));
    }
  } catch (const std::exception& error) {
    channel.send(encode(Observation{
        .failure = {
            {.kind = FailureKind::internal, .message = error.what(), .rank = rank.index}}}));
    _exit(1);
  }
  _exit(0);
}

}  // namespace

Group::Group(Host& host, const Rank& all, const std::optional<Rank>& joined)
    // A file with no name leaves nothing behind, however the ranks end.
    : store_(memfd_create("gradparity-store", MFD_CLOEXEC), "memfd_create"),
      progress_(shared_progress(all.count)),
      members_(all.count),
      uses_gpu_(joined.value_or(all).uses_gpu) {
  const pid_t worker = getpid();
  for (int index = 0; index < all.count; ++index) {
    Member& member = members_[index];
    auto [ours, theirs] = Channel::pair();
    const Fd writer = member.output.take_writer();
    progress_[index] = {};
    std::fflush(nullptr);
    member.pid = host.fork();
    if (member.pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (member.pid == 0) {
      settle_child(writer.get(), worker, SIGKILL);
      std::signal(SIGHUP, SIG_DFL);
      const Rank rank{index,
                      all.count,
                      fmt::format("/proc/self/fd/{}", store_.get()),
                      std::max(all.threads / all.count, 1),
                      all.builds_subject,
                      all.uses_gpu};
      serve_trials(host, theirs, joined.value_or(rank), progress_[index]);
    }
    member.channel = std::move(ours);
  }
}

Group::~Group() {
  for (const Member& member : members_) {
    if (member.pid > 0) kill(member.pid, SIGKILL);
  }
  for (const Member& member : members_) {
    if (member.pid <= 0) continue;
    // A GPU's memory is free only once the process is gone, and the next trial may need it all.
    if (uses_gpu_) {
      waitpid(member.pid, nullptr, 0);
    } else {
      collect_later(member.pid);
    }
  }
}

Failure Group::lost(int rank, FailureKind kind, std::string message) const {
  accesses::add(Use::lost, "");
  const Progress& reached = progress_[rank];
  return {kind, std::move(message), "", {}, rank, reached.step, reached.backward};
}

void Group::on_message(int rank, Run& run) {
  Member& member = members_[rank];
  member.output.drain();
  if (member.answered) return;
  std::optional<Failure> failure;
  int status = 0;
  if (auto message = member.channel.poll()) {
    run.ranks[rank] = decode<Observation>(std::move(*message));
    failure = run.ranks[rank].failure;
  } else if (waitpid(member.pid, &status, member.channel.closed() ? 0 : WNOHANG) != 0) {
    member.pid = -1;
    const FailureKind kind = killed_from_outside(status)  ? FailureKind::killed
                             : progress_[rank].collecting ? FailureKind::internal
                                                          : FailureKind::died;
    failure = lost(rank, kind, "the process ended with " + describe_exit(status));
  } else if (exhausts_memory(member.pid)) {
    kill(member.pid, SIGKILL);
    failure = lost(rank, FailureKind::died, "the process used up the machine's memory");
  } else {
    return;
  }
  member.answered = true;
  // Report a killed or dead rank first, since the others raise only because they lost it.
  const auto order = [](const Failure& cause) {
    return std::tuple{is_subjects_fault(cause.kind), cause.kind != FailureKind::died, cause.rank};
  };
  if (failure && (!run.failure || order(*failure) < order(*run.failure))) run.failure = failure;
}

/// All ranks wait for the one that hangs, so report the one with the least progress.
Failure Group::hang(double timeout) {
  const auto reached = [&](int rank) {
    const Progress& reached = progress_[rank];
    return std::tuple{members_[rank].answered, reached.step, reached.backward, reached.events};
  };
  int last = 0;
  for (int rank = 1; rank < std::ssize(members_); ++rank) {
    if (reached(rank) < reached(last)) last = rank;
  }
  // A host may print its stack as it aborts.
  kill(members_[last].pid, SIGABRT);
  wait_readable({members_[last].channel.fd()}, after(1));
  const FailureKind kind =
      progress_[last].compiling ? FailureKind::still_compiling : FailureKind::hung;
  return lost(last, kind, fmt::format("no result after {} s", timeout));
}

Run Group::run(const Trial& trial, double timeout, const std::function<bool()>& called_off) {
  Run run;
  run.ranks.resize(members_.size());
  for (Member& member : members_) {
    member.answered = false;
    progress_[&member - members_.data()] = {};
    member.channel.send(encode(trial));
  }
  Clock::time_point deadline = after(timeout);
  int step = 0;
  while (!std::ranges::all_of(members_, &Member::answered) && Clock::now() < deadline) {
    std::vector<int> fds;
    for (const Member& member : members_) {
      fds.push_back(member.output.fd());
      if (!member.answered) fds.push_back(member.channel.fd());
    }
    // A child of the subject may hold the channel open after its rank has died.
    wait_readable(fds, std::min(deadline, after(0.1)));
    for (int rank = 0; rank < std::ssize(members_); ++rank) on_message(rank, run);
    if (!run.failure && progress_[0].step > step) {
      step = progress_[0].step;
      deadline = after(timeout);
    }
    if (!run.failure && called_off && called_off()) return run;
    if (run.failure) deadline = std::min(deadline, after(kGraceSeconds));
  }
  if (!run.failure && !std::ranges::all_of(members_, &Member::answered))
    run.failure = hang(timeout);
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    const std::string text = members_[rank].output.take();
    if (members_.size() > 1 && !text.empty()) run.output += fmt::format("[rank {}]\n", rank);
    run.output += text;
  }
  return run;
}

}  // namespace gradparity
