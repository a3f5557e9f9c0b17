#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recording/recorder.h"
#include "reports/result.h"

// What the Python processes of a user's command and the worker that runs it tell each other.

namespace gradparity {

/// What one machine wants of the next run. Once it needs no more trials, it offers its result.
struct MachineRequest {
  std::optional<Trial> trial;
  std::optional<CaseResult> result;

  void serialize(auto& archive) { archive(trial, result); }
};

/// Every machine runs the first trial that any of them asks for.
inline std::optional<Trial> first_trial(const std::vector<MachineRequest>& requests) {
  for (const MachineRequest& request : requests) {
    if (request.trial) return request.trial;
  }
  return {};
}

/// A process that trains, and its place among the others.
struct RankInfo {
  int pid = 0;
  int forked_by = 0;  ///< The fork server that it descends from, or 0.
  int index = 0;
  int count = 1;
  int on_this_machine = 1;

  void serialize(auto& archive) { archive(pid, forked_by, index, count, on_this_machine); }
};

enum class CommandEvent {
  can_fork,    ///< From a process that has done its imports. The answer is a ForkOrder.
  fork_ended,  ///< From the same, with the fork's status. The answer is another ForkOrder.
  joined,      ///< From a rank. The answer is a MachineRequest, and then the spill file.
  agreed,      ///< With every machine's request.
  advanced,
  finished
};

template <>
struct Names<CommandEvent> {
  static constexpr std::string_view what = "event";
  static constexpr std::array values{"can-fork", "fork-ended", "joined",
                                     "agreed",   "advanced",   "finished"};
};

/// Only the members that its event names are set.
struct CommandMessage {
  CommandEvent event = CommandEvent::advanced;
  RankInfo rank;
  int status = 0;  ///< As waitpid gives it.
  std::vector<MachineRequest> requests;
  Progress progress;
  Observation observation;

  void serialize(auto& archive) {
    archive(event, rank, status, requests, progress.step, progress.backward, progress.collecting,
            progress.compiling, progress.events, observation);
  }
};

struct ForkOrder {
  int run = 0;  ///< Fork for the run of this number. With 0, end as the last fork did.

  void serialize(auto& archive) { archive(run); }
};

}  // namespace gradparity
