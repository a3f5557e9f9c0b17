#include "command/serve.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "cases/subject.h"
#include "command/check.h"
#include "schedule/messages.h"
#include "schedule/serve.h"

namespace gradparity {
namespace {

class CommandService : public WorkerService {
 public:
  explicit CommandService(std::filesystem::path package) : package_(std::move(package)) {}

  std::vector<std::string> expand(const std::string& subject) override { return {subject}; }
  std::map<std::string, std::string> warm(const std::vector<Request>& /*requests*/) override {
    return {};
  }

  void work(const Assignment& job, Channel& channel) override {
    channel.send(encode(Opened{}));
    const Clock::time_point start = Clock::now();
    ModelResult model = check_alone(job, channel);
    CaseResult& result = model.cases.at(0);
    result.compared = Compared::command;
    result.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    channel.send(encode(Surveyed{model.model_class, model.parameters, model.notes}));
    if (channel.receive()) channel.send(encode(result));
  }

 private:
  /// Commands run one at a time, since they may share files, ports and devices.
  ModelResult check_alone(const Assignment& job, Channel& channel) {
    const Fd turn(open(fmt::format("/proc/self/fd/{}", lock_.get()).c_str(), O_RDONLY | O_CLOEXEC),
                  "the lock");
    flock(turn.get(), LOCK_EX);
    interrupt_on_signals();
    try {
      CommandSession session(parse_subject(job.subject).place, package_, job.options);
      CommandRunner runner(session, [&](const std::string& text) {
        channel.send(encode(Surveyed{.activity = text}));
      });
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
  Fd lock_{memfd_create("gradparity-commands", MFD_CLOEXEC), "memfd_create"};
};

}  // namespace

void serve_commands(const std::filesystem::path& package, int fd) {
  CommandService service(package);
  serve(service, fd);
}

}  // namespace gradparity
