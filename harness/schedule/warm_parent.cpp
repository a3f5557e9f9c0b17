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

std::pair<int, std::string> run_to_the_end(const Launch& launch, int socket) {
  Capture output;
  pid_t pid = -1;
  {
    const Fd writer = output.take_writer();
    const pid_t parent = getpid();
    pid = fork();
    if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid == 0) {
      settle_child(writer.get(), parent, SIGKILL);
      become(launch, socket);
    }
  }
  while (output.fd() >= 0) {
    wait_readable({output.fd()}, after(60));
    output.drain();
  }
  int status = 0;
  waitpid(pid, &status, 0);
  return {status, output.take()};
}

std::map<std::string, std::string> host_environment(Device device) {
  std::map<std::string, std::string> variables{
      // Threads do not survive a fork, so no library may start a thread pool before it.
      {"OMP_NUM_THREADS", "1"},
      {"OPENBLAS_NUM_THREADS", "1"},
      {"TOKENIZERS_PARALLELISM", "false"},
      // The order of a set of strings must be the same in every run.
      {"PYTHONHASHSEED", "0"},
      {"HF_HUB_DISABLE_TELEMETRY", "1"}};
  if (device == Device::cuda) {
    variables["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8";
    variables["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1";
  } else {
    variables["CUDA_VISIBLE_DEVICES"] = "";
    variables["DS_ACCELERATOR"] = "cpu";
  }
  return variables;
}

WarmParent::WarmParent(const Launch& launch) : program_(launch.arguments.at(0)), launch_(launch) {
  start();
}

void WarmParent::start() {
  output_ = Capture();
  auto [ours, theirs] = Channel::pair();
  const Fd writer = output_.take_writer();
  const pid_t scheduler = getpid();
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ == 0) {
    settle_child(writer.get(), scheduler, SIGKILL);
    become(*launch_, theirs.fd());
  }
  channel_ = std::move(ours);
}

void WarmParent::stop() {
  workers_.clear();
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, -1), nullptr, 0);
}

WarmParent::~WarmParent() { stop(); }

std::optional<Reply> WarmParent::try_reply() {
  while (!channel_.closed()) {
    wait_readable({channel_.fd(), output_.fd()}, after(60));
    output_.drain();
    if (auto message = channel_.poll()) {
      auto answer = decode<Reply>(std::move(*message));
      if (!answer.error.empty()) throw UsageError{answer.error};
      accesses_.append_range(answer.accesses);
      return answer;
    }
  }
  return {};
}

Reply WarmParent::reply() {
  if (auto answer = try_reply()) return *answer;
  const std::string last_output = last_line(output_.take());
  throw UsageError{fmt::format("{} cannot run the checks: {}", program_,
                               last_output.empty() ? "it ended without a word" : last_output)};
}

std::vector<std::string> WarmParent::expand(const Request& request) {
  channel_.send(encode(Command{Command::Verb::expand, {request}}));
  return reply().subjects;
}

std::map<std::string, std::string> WarmParent::warm(const std::vector<Request>& requests) {
  warmed_for_ = requests;
  channel_.send(encode(Command{Command::Verb::warm, requests}));
  Reply answer = reply();
  if (answer.started_cuda && launch_) {
    if (requests.front().options.loads_in_trials)
      throw UsageError{program_ +
                       " starts CUDA as it starts or imports torch, so no fork can use a GPU"};
    for (Request& request : warmed_for_) request.options.loads_in_trials = true;
    stop();
    start();
    return warm(std::vector(warmed_for_));
  }
  sources_ = std::move(answer.subjects);
  versions_ = std::move(answer.environment);
  return versions_;
}

pid_t WarmParent::fork_worker(const Channel& channel, const Fd& output) {
  for (bool restarted = false;; restarted = true) {
    channel_.send(encode(Command{Command::Verb::fork}));
    channel_.send_fd(channel.fd());
    channel_.send_fd(output.get());
    if (const auto answer = try_reply()) return *workers_.insert(answer->number).first;
    if (restarted || !launch_) throw ParentLost(program_ + " has ended, and its workers with it");
    stop();
    start();
    try {
      if (!warmed_for_.empty()) warm(std::vector(warmed_for_));
    } catch (const UsageError& error) {
      throw ParentLost(error.what());
    }
  }
}

/// A worker ends by itself with its parent, and its pid may then be another process's.
std::optional<Reply> WarmParent::end_worker(Command::Verb verb, pid_t worker) {
  if (workers_.erase(worker) == 0) return {};
  channel_.send(encode(Command{verb, {}, worker}));
  return try_reply();
}

WarmParent::Exit WarmParent::reap(pid_t worker) {
  const std::optional<Reply> answer = end_worker(Command::Verb::reap, worker);
  if (!answer) return {"the process that it was forked from", true};
  return {describe_exit(answer->number), killed_from_outside(answer->number)};
}

void WarmParent::dismiss(pid_t worker) { end_worker(Command::Verb::dismiss, worker); }

}  // namespace gradparity
