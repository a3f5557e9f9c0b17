#include <fmt/core.h>
#include <unistd.h>

#include "commands.h"
#include "conclude.h"
#include "run.h"

namespace gradparity::cli {
namespace {

int check_command(const Arguments& given) {
  Arguments arguments = given;
  const std::string& program = given.operands.front();
  if (program.ends_with(".py") && access(program.c_str(), X_OK) != 0) {
    throw UsageError{fmt::format("{} is not a program: write gradparity exec -- python {}", program,
                                 shell_word(program))};
  }
  arguments.operands = {command_subject(given.operands)};
  arguments.flags[kSingleCommand];
  return run_subjects(arguments);
}

}  // namespace

Command exec_command() {
  const Options usual;
  std::vector<Flag> flags{
      {"steps", "N",
       fmt::format("optimizer steps to compare, at least 2 (default: {})", usual.steps)},
      {"seed", "N", "for a command that sets none itself (default: 0)"},
      {"timeout", "SECONDS",
       fmt::format("until training begins, and for each pass (default: {})", usual.timeout)}};
  for (Flag& flag : Conclusion::flags()) flags.push_back(std::move(flag));
  return {"exec",
          "-- COMMAND...",
          "Check a training command as it is",
          1,
          kAnyNumber,
          flags,
          check_command,
          /*takes_a_command=*/true};
}

}  // namespace gradparity::cli
