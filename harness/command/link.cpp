#include "command/link.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "command/preload/format.h"
#include "recording/spill_file.h"
#include "schedule/messages.h"

namespace gradparity {
namespace {

/// Calls bind or connect. The folder is named by a descriptor, since an address holds only 107
/// bytes.
Fd socket_in(const std::string& folder, int (*attach)(int, const sockaddr*, socklen_t)) {
  const Fd base(open(folder.c_str(), O_PATH | O_CLOEXEC), folder.c_str());
  Fd end(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  sockaddr_un address{AF_UNIX};
  std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", base.get());
  if (attach(end.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw std::system_error(errno, std::generic_category(), "the socket in " + folder);
  }
  return end;
}

}  // namespace

Fd listen_in(const std::string& folder) {
  Fd listener = socket_in(folder, bind);
  listen(listener.get(), SOMAXCONN);
  fcntl(listener.get(), F_SETFL, O_NONBLOCK);
  return listener;
}

CommandLink::CommandLink() {
  const char* folder = std::getenv(journal::kFolderVariable);
  channel_ = Channel(socket_in(folder == nullptr ? "" : folder, connect));
}

std::string CommandLink::receive() {
  std::optional<std::string> message = channel_.receive();
  if (!message) _exit(1);
  return std::move(*message);
}

int CommandLink::next_fork(std::optional<int> status) {
  // What a fork leaves behind then stays below this process, and is ended with its run.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  channel_.send(encode(CommandMessage{
      status ? CommandEvent::fork_ended : CommandEvent::can_fork, {getpid()}, status.value_or(0)}));
  return decode<ForkOrder>(receive()).run;
}

std::string CommandLink::join(const RankInfo& rank) {
  channel_.send(encode(CommandMessage{CommandEvent::joined, rank}));
  std::string request = receive();
  spill_file::share(dup(channel_.receive_fd().get()));
  return request;
}

std::optional<Trial> CommandLink::agree(const std::vector<std::string>& requests) {
  CommandMessage message{CommandEvent::agreed};
  for (const std::string& bytes : requests)
    message.requests.push_back(decode<MachineRequest>(bytes));
  channel_.send(encode(message));
  std::optional<Trial> trial = first_trial(message.requests);
  recorder_.emplace(progress_, trial ? trial->tracing : Tracing::off);
  return trial;
}

void CommandLink::report_progress() {
  channel_.send(encode(CommandMessage{.progress = progress_}));
}

void CommandLink::finish(std::optional<Failure> failure) {
  channel_.send(encode(CommandMessage{.event = CommandEvent::finished,
                                      .observation = recorder_->finish(std::move(failure))}));
  receive();
  _exit(1);
}

}  // namespace gradparity
