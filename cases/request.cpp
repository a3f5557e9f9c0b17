#include "cases/request.h"

#include <fmt/core.h>

#include <algorithm>

#include "cases/subject.h"

namespace gradparity {

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=.,:/@").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string command_subject(const std::vector<std::string>& words) {
  std::string subject(kCommandPrefix);
  for (const std::string& word : words)
    subject += (&word == words.data() ? "" : " ") + shell_word(word);
  return subject;
}

std::string reproduce(const std::string& subject, const Mode& mode, const Options& options) {
  if (subject.starts_with("live:")) return "";
  const bool is_command = subject.starts_with(kCommandPrefix);
  std::string command = is_command ? "gradparity exec" : "gradparity run " + shell_word(subject);
  const auto add = [&](std::string_view flag, const auto& value) {
    command += fmt::format(" --{} {}", flag, value);
  };
  const Options usual;
  if (is_command) {
    if (options.steps != usual.steps) add("steps", options.steps);
    if (options.seed != usual.seed) add("seed", options.seed);
    if (options.timeout != usual.timeout) add("timeout", options.timeout);
    const std::string line = subject.substr(kCommandPrefix.size());
    const bool needs_shell = line.find_first_of("&|;<>()#\n") != std::string::npos;
    return command + " -- " + (needs_shell ? "sh -c " + shell_word(line) : line);
  }
  for (const AxisValue& chosen : axis_values(mode)) {
    const bool is_implied =
        chosen.axis == Names<Backward>::what && !is_named(mode.precision, mode.backward);
    if (!is_implied && !chosen.only_default) add(chosen.axis, chosen.value);
  }
  if (options.device != usual.device) add("device", name(options.device));
  if (options.size != usual.size) add("size", name(options.size));
  if (options.pretrained) command += " --pretrained";
  if (options.trust_remote_code) command += " --trust-remote-code";
  if (options.seed != usual.seed) add("seed", options.seed);
  // A user's subject may make a process group in any mode.
  if (options.ranks != usual.ranks &&
      (mode.parallel != Parallel::none || !subject.starts_with("hf:")))
    add("ranks", options.ranks);
  if (options.compile_backend != usual.compile_backend && mode.compile != Compile::off)
    add("compile-backend", shell_word(options.compile_backend));
  if (options.batches != usual.batches) add("batches", options.batches);
  if (options.timeout != usual.timeout) add("timeout", options.timeout);
  if (!options.python.empty()) add("python", shell_word(options.python));
  if (!options.deepspeed_config.empty()) {
    add("deepspeed-config", shell_word(options.deepspeed_config));
  }
  return command;
}

}  // namespace gradparity
