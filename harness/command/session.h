#pragma once

#include <filesystem>
#include <list>

#include "cases/request.h"
#include "command/file_journal.h"
#include "schedule/command_messages.h"
#include "schedule/process.h"

namespace gradparity {

/// Thrown once a signal has asked the worker to end.
struct Interrupted {};

/// From now on SIGHUP, SIGINT and SIGTERM make a CommandSession throw Interrupted, so that the
/// command's processes end and the user's files are put back.
void interrupt_on_signals();

/// One run of the command, for the trial on which its machines agreed.
struct CommandRun {
  Run run;
  std::vector<MachineRequest> requests;  ///< Empty if no rank got as far as training.
  bool other_machines = false;
};

/// Runs a shell command again and again, and each time ends its processes and undoes its changes
/// to files. Where its Python processes can fork after their imports, it is started only once.
class CommandSession {
 public:
  CommandSession(std::string command, const std::filesystem::path& package, Options options);
  CommandSession(const CommandSession&) = delete;
  CommandSession& operator=(const CommandSession&) = delete;
  ~CommandSession();

  CommandRun run(const MachineRequest& request);

  /// Ends every process and undoes every change. Gives a line for each that could not be undone.
  std::vector<std::string> stop();

 private:
  /// A Python process of the command: a fork server, or a rank.
  struct Peer {
    Channel channel;
    RankInfo info;
    bool is_rank = false;
    bool finished = false;
    Progress progress;
    Observation observation;
    uintmax_t journal_position = 0;  ///< When a server began to fork.
    std::optional<int> fork_status;  ///< Set while a server waits for its next order.
  };

  void start();
  void fork_again(Peer& server);
  void read_messages(const MachineRequest& request, CommandRun& result);
  void on_message(Peer& peer, CommandMessage message, const MachineRequest& request,
                  CommandRun& result);
  std::vector<Peer*> ranks();
  std::optional<int> early_exit();
  std::optional<Failure> first_failure();
  Failure hang();
  void end_run();

  std::string command_;
  Options options_;
  FileJournal journal_;
  std::map<std::string, std::string> environment_;
  Fd listener_;
  Capture output_;
  pid_t shell_ = -1;
  std::optional<int> shell_status_;
  std::list<Peer> peers_;
  int runs_ = 0;
  bool resumed_ = false;  ///< This run's processes are forks of servers from an earlier run.
  Clock::time_point deadline_;
};

}  // namespace gradparity
