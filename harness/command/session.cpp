#include "command/session.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "command/environment.h"
#include "command/link.h"
#include "command/process_tree.h"
#include "recording/spill_file.h"
#include "recording/system_memory.h"
#include "schedule/messages.h"

namespace gradparity {
namespace {

/// After one rank has failed, the others get this long to say how far they came.
constexpr double kGraceSeconds = 0.5;

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

void interrupt_on_signals() {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM})
    std::signal(signal, [](int) { interrupted = 1; });
}

CommandSession::CommandSession(std::string command, const std::filesystem::path& package,
                               Options options)
    : command_(std::move(command)),
      options_(std::move(options)),
      environment_(prepare_environment(package, journal_.folder(), options_)),
      listener_(listen_in(journal_.folder())) {
  // Launchers start their ranks in new sessions. This keeps even their orphans below this process.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  spill_file::open();
}

CommandSession::~CommandSession() { stop(); }

void CommandSession::start() {
  output_ = Capture();
  const Fd writer = output_.take_writer();
  const pid_t worker = getpid();
  shell_ = fork();
  if (shell_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (shell_ > 0) return;
  // A script that signals its own process group must not reach the worker.
  setsid();
  settle_child(writer.get(), worker, SIGKILL);
  for (const auto& [name, value] : environment_) setenv(name.c_str(), value.c_str(), 1);
  execl("/bin/sh", "sh", "-c", command_.c_str(), nullptr);
  _exit(127);
}

std::vector<std::string> CommandSession::stop() {
  kill_descendants(getpid());
  while (waitpid(-1, nullptr, WNOHANG) > 0) {
  }
  for (int fd = 0; (fd = accept(listener_.get(), nullptr, nullptr)) >= 0;) close(fd);
  shell_ = -1;
  shell_status_.reset();
  peers_.clear();
  journal_.undo();
  return journal_.problems();
}

void CommandSession::fork_again(Peer& server) {
  server.fork_status.reset();
  server.channel.send(encode(ForkOrder{runs_}));
}

/// Those of this run, in order.
std::vector<CommandSession::Peer*> CommandSession::ranks() {
  std::vector<Peer*> found;
  for (Peer& peer : peers_) {
    if (peer.is_rank) found.push_back(&peer);
  }
  std::ranges::stable_sort(found, {}, [](const Peer* peer) { return peer->info.index; });
  return found;
}

void CommandSession::on_message(Peer& peer, CommandMessage message, const MachineRequest& request,
                                CommandRun& result) {
  deadline_ = after(options_.timeout);
  switch (message.event) {
    case CommandEvent::can_fork:
      peer.info = message.rank;
      peer.journal_position = journal_.position();
      return fork_again(peer);
    case CommandEvent::fork_ended:
      peer.fork_status = message.status;
      return;
    case CommandEvent::joined:
      peer.info = message.rank;
      peer.is_rank = true;
      result.other_machines = peer.info.on_this_machine < peer.info.count;
      peer.channel.send(encode(request));
      return peer.channel.send_fd(spill_file::descriptor());
    case CommandEvent::agreed:
      result.requests = std::move(message.requests);
      return;
    case CommandEvent::advanced:
      peer.progress = message.progress;
      return;
    case CommandEvent::finished:
      peer.observation = std::move(message.observation);
      peer.finished = true;
      return;
  }
}

void CommandSession::read_messages(const MachineRequest& request, CommandRun& result) {
  std::vector<int> fds{listener_.get(), output_.fd()};
  for (const Peer& peer : peers_) fds.push_back(peer.channel.fd());
  wait_readable(fds, after(0.05));
  if (interrupted != 0) throw Interrupted{};
  output_.drain();
  if (int status = 0; waitpid(shell_, &status, WNOHANG) > 0) shell_status_ = status;
  for (int fd = 0; (fd = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    peers_.push_back({Channel(Fd(fd, "accept"))});
  }
  for (Peer& peer : peers_) {
    while (auto bytes = peer.channel.poll())
      on_message(peer, decode<CommandMessage>(std::move(*bytes)), request, result);
  }
  // A program that has ended without training may be one step of a shell script, which goes on.
  if (resumed_ || !ranks().empty()) return;
  std::erase_if(peers_, [](Peer& server) {
    if (server.fork_status) server.channel.send(encode(ForkOrder{}));
    return server.fork_status.has_value();
  });
}

/// How the command, or a fork that should have trained, has ended.
std::optional<int> CommandSession::early_exit() {
  for (const Peer& server : peers_) {
    if (server.fork_status) return server.fork_status;
  }
  return shell_status_;
}

std::optional<Failure> CommandSession::first_failure() {
  const std::vector<Peer*> all = ranks();
  const std::optional<int> status = early_exit();
  const std::string how = status ? "ended with " + describe_exit(*status) : "ended";
  std::optional<Failure> first;
  for (int index = 0; index < std::ssize(all); ++index) {
    const Peer& peer = *all[index];
    std::optional<Failure> failure = peer.observation.failure;
    const bool too_large = !peer.finished && exhausts_memory(peer.info.pid);
    if (too_large || (!peer.finished && (peer.channel.closed() || shell_status_))) {
      const bool killed = !too_large && status && killed_from_outside(*status);
      failure = {.kind = killed ? FailureKind::killed : FailureKind::died,
                 .message = "the process " + (too_large ? "used up the machine's memory" : how),
                 .step = peer.progress.step,
                 .backward = peer.progress.backward};
    }
    if (!failure) continue;
    failure->rank = index;
    // The other ranks raise when they lose one that has died.
    if (!first || (first->kind == FailureKind::raised && failure->kind != FailureKind::raised))
      first = failure;
  }
  if (first || !status) return first;
  if (!all.empty() && std::ssize(all) >= all.front()->info.on_this_machine) return {};
  if (*status == 0) {
    return Failure{FailureKind::unsupported,
                   "the command ended without a step of a torch.optim.Optimizer; to be watched, it "
                   "must train in the foreground, and not under python -I, -E or -S"};
  }
  return Failure{.kind = FailureKind::died,
                 .message = fmt::format("the command {} before it trained", how)};
}

/// Every rank waits for the one that hangs, and that one has come least far.
Failure CommandSession::hang() {
  const std::vector<Peer*> all = ranks();
  Failure failure{FailureKind::hung, fmt::format("no result after {} s", options_.timeout)};
  const auto last = std::ranges::min_element(all, {}, [](const Peer* peer) {
    return std::tuple{peer->finished, peer->progress.step, peer->progress.backward};
  });
  if (last == all.end()) return failure;
  // Python prints its stack as it aborts.
  kill((*last)->info.pid, SIGABRT);
  wait_readable({(*last)->channel.fd()}, after(1));
  if ((*last)->progress.compiling) failure.kind = FailureKind::still_compiling;
  failure.rank = static_cast<int>(last - all.begin());
  failure.step = (*last)->progress.step;
  failure.backward = (*last)->progress.backward;
  return failure;
}

/// Keeps the fork servers if every rank came from one, and otherwise ends the whole command.
void CommandSession::end_run() {
  const std::vector<Peer*> all = ranks();
  std::set<pid_t> servers;
  for (const Peer* rank : all) servers.insert(rank->info.forked_by);
  if (all.empty() || std::ssize(all) < all.front()->info.on_this_machine || shell_status_)
    servers.clear();
  // The others have never trained, and are left to run as they would.
  std::list<Peer> kept;
  for (Peer& peer : peers_) {
    if (!peer.is_rank && !peer.channel.closed() && servers.contains(peer.info.pid))
      kept.push_back(std::move(peer));
  }
  if (kept.empty() || kept.size() < servers.size()) return void(stop());
  uintmax_t position = UINTMAX_MAX;
  for (Peer& server : kept) {
    kill_descendants(server.info.pid);
    if (!server.fork_status) server.channel.receive();
    position = std::min(position, server.journal_position);
  }
  peers_ = std::move(kept);
  journal_.undo(position);
}

CommandRun CommandSession::run(const MachineRequest& request) {
  ++runs_;
  deadline_ = after(options_.timeout);
  resumed_ = shell_ > 0;
  if (!resumed_) start();
  for (Peer& server : peers_) fork_again(server);

  CommandRun result;
  Run& run = result.run;
  std::optional<Clock::time_point> grace;
  const auto all_finished = [&] {
    const std::vector<Peer*> all = ranks();
    return !all.empty() && std::ssize(all) >= all.front()->info.on_this_machine &&
           std::ranges::all_of(all, &Peer::finished);
  };
  while (!all_finished() && Clock::now() < grace.value_or(deadline_)) {
    read_messages(request, result);
    run.failure = first_failure();
    if (run.failure && !grace) grace = after(kGraceSeconds);
  }
  if (!run.failure && !all_finished()) run.failure = hang();

  for (Peer* rank : ranks()) run.ranks.push_back(std::move(rank->observation));
  if (run.ranks.empty()) run.ranks.emplace_back();
  spill_file::adopt_tensors(run);
  run.output = output_.take();
  end_run();
  output_.take();
  return result;
}

}  // namespace gradparity
