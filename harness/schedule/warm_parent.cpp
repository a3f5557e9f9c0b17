#include "schedule/warm_parent.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <system_error>

namespace gradparity {
namespace {

[[noreturn]] void become(Launch launch, int socket) {
  // Ctrl-C then reaches the scheduler alone, and the rest follow it.
  setpgid(0, 0);
  fcntl(socket, F_SETFD, 0);
  for (const auto& [name, value] : launch.environment) setenv(name.c_str(), value.c_str(), 1);
  launch.arguments.push_back(std::to_string(socket));
  std::vector<char*> arguments;
  arguments.reserve(launch.arguments.size() + 1);
  for (std::string& argument : launch.arguments) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  fmt::print(stderr, "{}\n", std::strerror(errno));
  _exit(127);
}

std::string last_line(std::string text) {
  text.erase(text.find_last_not_of(" \n") + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

WarmParent::WarmParent(const Launch& launch) : program_(launch.arguments.at(0)) {
  auto [ours, theirs] = Channel::pair();
  const Fd writer = output_.take_writer();
  const pid_t scheduler = getpid();
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ == 0) {
    settle_child(writer.get(), scheduler, SIGKILL);
    become(launch, theirs.fd());
  }
  channel_ = std::move(ours);
}

WarmParent::~WarmParent() {
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Reply WarmParent::reply() {
  while (!channel_.closed()) {
    wait_readable({channel_.fd(), output_.fd()}, after(60));
    output_.drain();
    if (auto message = channel_.poll()) {
      auto answer = decode<Reply>(std::move(*message));
      if (!answer.error.empty()) throw UsageError{answer.error};
      return answer;
    }
  }
  const std::string said = last_line(output_.take());
  throw UsageError{fmt::format("{} cannot run the checks: {}", program_,
                               said.empty() ? "it ended without a word" : said)};
}

std::vector<std::string> WarmParent::expand(const Request& request) {
  channel_.send(encode(Command{Command::Verb::expand, {request}}));
  return reply().subjects;
}

std::map<std::string, std::string> WarmParent::warm(const std::vector<Request>& requests) {
  channel_.send(encode(Command{Command::Verb::warm, requests}));
  Reply answer = reply();
  sources_ = std::move(answer.subjects);
  return answer.environment;
}

pid_t WarmParent::fork_worker(const Channel& channel, const Fd& output) {
  channel_.send(encode(Command{Command::Verb::fork}));
  channel_.send_fd(channel.fd());
  channel_.send_fd(output.get());
  return reply().number;
}

std::string WarmParent::reap(pid_t worker) {
  channel_.send(encode(Command{Command::Verb::reap, {}, worker}));
  return exit_words(reply().number);
}

void WarmParent::dismiss(pid_t worker) {
  channel_.send(encode(Command{Command::Verb::dismiss, {}, worker}));
  reply();
}

}  // namespace gradparity
