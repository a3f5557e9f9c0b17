#include "schedule/torchrun.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "schedule/messages.h"

namespace gradparity {
namespace {

/// Beyond a trial's own time: another machine may still be importing its libraries.
constexpr double kTimeoutSeconds = 120;

int variable(const char* name) {
  const char* text = std::getenv(name);
  int number = -1;
  std::istringstream(text == nullptr ? "-1" : text) >> number;
  return number;
}

std::string key(const std::string& what, int round) { return fmt::format("{}/{}", round, what); }

}  // namespace

std::optional<Rank> torchrun_rank() {
  if (std::getenv("TORCHELASTIC_RUN_ID") == nullptr) return {};
  Rank rank{variable("RANK"), variable("WORLD_SIZE")};
  if (rank.index < 0 || rank.index >= rank.count) {
    throw UsageError{"TORCHELASTIC_RUN_ID is set, but RANK and WORLD_SIZE name no rank"};
  }
  return rank;
}

std::vector<JoinedRunner::Part> JoinedRunner::exchange(const std::string& task, const Part& own,
                                                       int steps) {
  const size_t digest = std::hash<std::string>{}(task);
  const std::string name = std::to_string(rank_.index);
  store_->put(key(name, round_), fmt::format("{} {} {} {}{}", digest, own.events, own.output.size(),
                                             own.output, encode(own.seen)));
  const Clock::time_point deadline = after(steps * timeout_ + kTimeoutSeconds);
  std::vector<Part> parts(rank_.count);
  for (int rank = 0; rank < rank_.count; ++rank) {
    std::optional<std::string> bytes;
    while (!(bytes = store_->get(key(std::to_string(rank), round_)))) {
      if (Clock::now() > deadline) throw std::runtime_error(fmt::format("rank {} is lost", rank));
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    std::istringstream header(bytes->substr(0, 64));
    size_t their_digest = 0;
    size_t printed = 0;
    header >> their_digest >> parts[rank].events >> printed;
    if (their_digest != digest) {
      throw std::runtime_error(
          fmt::format("rank {} runs something else: give every rank the same command", rank));
    }
    const size_t start = static_cast<size_t>(header.tellg()) + 1;
    parts[rank].output = bytes->substr(start, printed);
    parts[rank].seen = decode<Observation>(bytes->substr(start + printed));
  }
  // Every rank has posted this round, so each has read the one before.
  if (round_ > 0) store_->erase(key(name, round_ - 1));
  ++round_;
  return parts;
}

std::optional<Failure> JoinedRunner::meet(const std::string& subject,
                                          const std::optional<Failure>& own) {
  if (!store_)
    return Failure{FailureKind::unsupported, "only Python subjects can run under torchrun"};
  std::vector<Part> parts = exchange(subject, {{.failure = own}});
  for (int rank = 0; rank < rank_.count; ++rank) {
    std::optional<Failure>& failure = parts[rank].seen.failure;
    if (!failure) continue;
    failure->message += fmt::format(" (on rank {})", rank);
    return failure;
  }
  return {};
}

JoinedRunner::Part JoinedRunner::run_own_part(const Trial& trial) {
  const bool alone = trial.mode.parallel == Parallel::none;
  if (const std::pair serves{trial.mode.parallel, trial.float64}; serves != group_serves_) {
    group_.reset();
    group_serves_ = serves;
  }
  if (alone && rank_.index != 0) return {};
  if (!group_) {
    Rank rank = alone ? Rank{} : rank_;
    rank.store = key("group", round_);
    rank.uses_gpu = rank_.uses_gpu;
    group_ = std::make_unique<Group>(host_, Rank{}, rank);
  }
  const std::string flag = key("failed", round_);
  Run run = group_->run(trial, timeout_, [&] { return store_->get(flag).has_value(); });
  // After a hang, let each rank reach its own timeout and report its progress.
  if (run.failure && run.failure->kind != FailureKind::hung) store_->put(flag, "");
  run.ranks.front().failure = run.failure;
  return {std::move(run.ranks.front()), run.output, group_->progress(0).events};
}

Run JoinedRunner::run(const Trial& trial) {
  std::vector<Part> parts = exchange(encode(trial), run_own_part(trial), trial.steps);
  if (trial.mode.parallel == Parallel::none) parts.resize(1);
  const auto ended = [&](FailureKind kind) {
    return std::ranges::find_if(parts, [&](const Part& part) {
      return part.seen.failure && part.seen.failure->kind == kind;
    });
  };
  const auto killed = ended(FailureKind::killed);
  const auto died = killed != parts.end() ? killed : ended(FailureKind::died);
  const auto hung = ended(FailureKind::hung);
  // Report a dead rank first, since the others raise because of it; then the least progress.
  const auto order = [&](const Part& part) {
    const std::optional<Failure>& failure = part.seen.failure;
    if (!failure || hung == parts.end()) return std::tuple{!failure, 0, false, int64_t{0}};
    return std::tuple{false, failure->step, failure->backward, part.events};
  };
  const auto first = died != parts.end() ? died : std::ranges::min_element(parts, {}, order);

  Run run{.failure = first->seen.failure};
  if (run.failure) run.failure->rank = static_cast<int>(first - parts.begin());
  for (Part& part : parts) {
    if (parts.size() > 1 && !part.output.empty()) {
      run.output += fmt::format("[rank {}]\n", run.ranks.size());
    }
    run.output += part.output;
    run.ranks.push_back(std::move(part.seen));
  }
  if (!reusable_ || run.failure) group_.reset();
  return run;
}

}  // namespace gradparity
