#include <fmt/format.h>

#include "cases/causes.h"
#include "commands.h"

namespace gradparity::cli {
namespace {

enum class Shell { bash, zsh, fish };

}  // namespace
}  // namespace gradparity::cli

template <>
struct gradparity::Names<gradparity::cli::Shell> {
  static constexpr std::string_view what = "shell";
  static constexpr std::array values{"bash", "zsh", "fish"};
};

namespace gradparity::cli {
namespace {

std::string describe_operand(const Command& command) {
  if (command.name == "explain") return fmt::to_string(fmt::join(Names<Cause>::values, " "));
  if (command.name == "completion") return fmt::to_string(fmt::join(Names<Shell>::values, " "));
  return "";
}

void print_bash() {
  std::string names;
  std::string cases;
  for (const Command& command : commands()) {
    names += command.name + ' ';
    std::string flags = "--help";
    for (const Flag& flag : command.flags) {
      flags += " --" + flag.name;
      if (flag.value.empty()) continue;
      cases += fmt::format("    {}:--{}:*) words='{}' ;;\n", command.name, flag.name,
                           fmt::join(flag.choices, " "));
    }
    cases += fmt::format("    {0}:*:-*) words='{1}' ;;\n    {0}:*) words='{2}' ;;\n", command.name,
                         flags, describe_operand(command));
  }
  fmt::print(R"(_gradparity() {{
  local typed=${{COMP_WORDS[COMP_CWORD]}} words='' earlier=''
  case ${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD - 1]}}:$typed in
{}  esac
  ((COMP_CWORD == 1)) && words='{}--help --version'
  [[ $typed == *,* ]] && earlier=${{typed%,*}},
  COMPREPLY=($(compgen -P "$earlier" -W "$words" -- "${{typed##*,}}"))
}}
complete -o default -F _gradparity gradparity
)",
             cases, names);
}

void print_fish() {
  for (const Command& command : commands()) {
    fmt::print("complete -c gradparity -f -n __fish_use_subcommand -a {} -d \"{}\"\n", command.name,
               command.summary);
    const std::string start =
        fmt::format("complete -c gradparity -n '__fish_seen_subcommand_from {}'", command.name);
    if (!describe_operand(command).empty())
      fmt::print("{} -f -a '{}'\n", start, describe_operand(command));
    for (const Flag& flag : command.flags) {
      const std::string values =
          flag.choices.empty() ? "-r" : fmt::format("-x -a '{}'", fmt::join(flag.choices, " "));
      fmt::print("{} -l {} {} -d \"{}\"\n", start, flag.name, flag.value.empty() ? "" : values,
                 flag.help);
    }
  }
}

int print_script(const Arguments& arguments) {
  const auto shell = parse<Shell>(arguments.operands.front());
  if (shell == Shell::zsh) fmt::print("autoload -U bashcompinit && bashcompinit\n");
  shell == Shell::fish ? print_fish() : print_bash();
  return 0;
}

}  // namespace

Command completion_command() {
  return {
      "completion", "bash|zsh|fish", "Print the script that completes commands in a shell", 1, 1,
      {},           print_script};
}

}  // namespace gradparity::cli
