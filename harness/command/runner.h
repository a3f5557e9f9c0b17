#pragma once

#include <functional>
#include <map>

#include "command/session.h"
#include "judging/trial_cache.h"

namespace gradparity {

/// Runs the trials of a command, each distinct one once.
///
/// Where its ranks span machines, each machine has a runner that sees its own ranks. All must run
/// the same trial at the same time, so a runner also runs the trials that the others ask for.
class CommandRunner : public Runner {
 public:
  using ShowActivity = std::function<void(const std::string&)>;

  CommandRunner(CommandSession& session, ShowActivity show)
      : session_(session), show_(std::move(show)) {}

  Run run(const Trial& trial) override;

  /// Runs the other machines' trials until each has its result, and gives those, one for each rank.
  /// Empty if the command runs on this machine alone. Throws if a machine is lost.
  std::vector<CaseResult> exchange_results(const CaseResult& own);

  [[nodiscard]] bool has_other_machines() const { return other_machines_; }

  /// The rank that `Run::main` gives from now on.
  int main_rank = 0;

 private:
  CommandRun run_once(const MachineRequest& request);

  CommandSession& session_;
  ShowActivity show_;
  std::map<Trial, Run> runs_;
  int started_ = 0;
  bool other_machines_ = false;
};

}  // namespace gradparity
