#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "cases/error.h"
#include "command/serve.h"
#include "commands.h"
#include "console.h"
#include "hosts.h"

namespace gradparity::cli {

std::vector<Command> commands() {
  return {run_command(),     exec_command(),      port_command(),  list_command(),
          explain_command(), report_command(),    merge_command(), diff_command(),
          doctor_command(),  completion_command()};
}

namespace {

void print_overview() {
  fmt::print(
      "gradparity checks that gradient checkpointing changes nothing but memory and time.\n\n"
      "Usage: gradparity COMMAND [--help]\n       gradparity --version\n\nCommands:\n");
  for (const Command& command : commands())
    fmt::print("  {:<12}{}\n", command.name, command.summary);
  fmt::print("\nTry: gradparity run hf:llama\n     gradparity exec -- python train.py\n");
}

int dispatch(const std::vector<std::string>& words) {
  if (words.size() < 2) throw UsageError{"no command given: try 'gradparity --help'"};
  const std::string& first = words[1];
  if (first == "--help" || first == "-h" || first == "help") {
    print_overview();
    return 0;
  }
  if (first == kServeCommands && words.size() == 3) {
    serve_commands(package_folder(), std::stoi(words[2]));
    return 0;
  }
  if (first == "--version") {
    fmt::print("gradparity {}\n", GRADPARITY_VERSION);
    return 0;
  }
  std::vector<std::string> names{"--help", "--version"};
  for (const Command& command : commands()) {
    names.push_back(command.name);
    if (command.name != first) continue;
    Arguments arguments = parse_arguments(command, {words.begin() + 2, words.end()});
    arguments.program = words[0];
    if (!arguments.has("help")) return command.run(arguments);
    fmt::print("{}", help(command));
    return 0;
  }
  const bool subject = first.find_first_of(":./") != std::string::npos;
  throw unknown("command", first, subject ? std::vector{"run " + first} : names);
}

}  // namespace
}  // namespace gradparity::cli

int main(int argc, char** argv) {
  try {
    return gradparity::cli::dispatch({argv, argv + argc});
  } catch (const std::exception& error) {
    gradparity::cli::print_error(error.what());
    return 2;
  }
}
