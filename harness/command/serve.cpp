#include "command/serve.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "cases/subject.h"
#include "command/check.h"
#include "schedule/messages.h"
#include "schedule/serve.h"

namespace gradparity {
namespace {

/// Commands that are started from one folder run one at a time on a machine, since each puts back
/// the files that it finds there. A socket's name serves as the lock, and leaves no file behind.
Fd wait_for_turn(const CommandRunner::ShowActivity& show) {
  Fd lock(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  sockaddr_un name{AF_UNIX};
  fmt::format_to(name.sun_path + 1, "gradparity-exec-{}",
                 hash_value(std::filesystem::current_path()));
  for (int tries = 0; bind(lock.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0;
       ++tries) {
    if (errno != EADDRINUSE) throw std::system_error(errno, std::generic_category(), "bind");
    if (tries == 0) show("waiting for another command in this folder");
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return lock;
}

std::vector<pid_t> workers;

/// Lets each worker end its command and put the files back.
void end_workers_and_exit(int /*signal*/) {
  for (const pid_t worker : workers) {
    if (waitpid(worker, nullptr, WNOHANG) == 0) kill(worker, SIGHUP);
  }
  while (wait(nullptr) > 0) {
  }
  _exit(1);
}

class CommandService : public WorkerService {
 public:
  explicit CommandService(std::filesystem::path package) : package_(std::move(package)) {}

  std::vector<std::string> expand(const std::string& subject) override { return {subject}; }
  std::map<std::string, std::string> warm(const std::vector<Request>& /*requests*/) override {
    return {};
  }

  pid_t fork() override {
    const pid_t pid = ::fork();
    if (pid > 0) workers.push_back(pid);
    std::signal(SIGTERM, pid == 0 ? SIG_DFL : end_workers_and_exit);
    return pid;
  }

  void work(const Assignment& job, Channel& channel) override {
    channel.send(encode(Opened{}));
    const Clock::time_point start = Clock::now();
    ModelResult model = check_alone(job, channel);
    CaseResult& result = model.cases.at(0);
    result.compared = Compared::command;
    result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    channel.send(encode(Surveyed{model.model_class, model.parameters, model.notes}));
    if (channel.receive()) channel.send(encode(CaseEnded{result, {{Use::unrecorded}}}));
  }

 private:
  ModelResult check_alone(const Assignment& job, Channel& channel) {
    const auto show = [&](const std::string& text) {
      channel.send(encode(Surveyed{.activity = text}));
    };
    try {
      const Fd turn = wait_for_turn(show);
      interrupt_on_signals();
      CommandSession session(parse_subject(job.subject).place, package_, job.options);
      CommandRunner runner(session, show);
      ModelResult model = check_command(runner, job.options);
      for (const std::string& problem : session.stop()) model.notes.push_back(problem);
      return model;
    } catch (const std::exception& error) {
      return {.cases = {{.reason = error.what()}}};
    } catch (const Interrupted&) {
      _exit(1);
    }
  }

  std::filesystem::path package_;
};

}  // namespace

void serve_commands(const std::filesystem::path& package, int fd) {
  CommandService service(package);
  serve(service, fd);
}

}  // namespace gradparity
