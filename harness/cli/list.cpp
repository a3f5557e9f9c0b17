#include <fmt/format.h>

#include "cases/known.h"
#include "commands.h"
#include "plan.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

constexpr const char* kSubjects = R"(Subjects:
  hf:TYPE, hf:Class, hf:all        a transformers architecture, shrunk, with random weights
  hf:OWNER/NAME, DIR, config.json  that config; with --pretrained, its weights too
  model.py[:function]              your own model; the function defaults to build
  package.module:function          the same, from an importable module
  native:TYPE, libmine.so          a LibTorch model, from the zoo or from your plug-in
  case:NAME, case:all              a known failure, with its remedy
  'exec:python train.py'           a training command, as gradparity exec checks it
  suite.json                       a list of subjects, each with its own axes and options
)";

int print_config(const Arguments& arguments) {
  Hosts hosts(arguments.program);
  const std::vector<Request> requests = plan(arguments.operands, arguments, hosts);
  if (requests.size() != 1) throw UsageError{"--config takes one subject"};
  const std::string& subject = requests.front().subject;
  const port::Evaluation seen = hosts.evaluator(requests.front())({.task = port::Task::config});
  if (seen.failure) throw UsageError{subject + " cannot be built: " + seen.failure->message};
  if (seen.config.empty()) throw UsageError{subject + " has no config"};
  fmt::print("{}{}", printable(seen.config), seen.config.ends_with('\n') ? "" : "\n");
  return 0;
}

int list(const Arguments& arguments) {
  if (arguments.has("config")) return print_config(arguments);
  if (arguments.operands.empty()) {
    const size_t cases = expand(axes_of(arguments)).size();
    fmt::print("{}\nKnown failures:\n", kSubjects);
    for (const KnownFailure& known : known_failures()) {
      fmt::print("  case:{:<21}{}\n", known.name, known.title);
    }
    fmt::print("\nAxes:\n");
    for (const AxisHelp& axis : axis_help()) {
      fmt::print("  --{:<12}{} (default: {})\n", axis.axis, fmt::join(axis.values, ", "),
                 axis.defaults);
    }
    fmt::print("\n{} cases for each subject. `gradparity list SUBJECT` shows them.\n", cases);
    return 0;
  }
  Hosts hosts(arguments.program);
  for (const Request& request : plan(arguments.operands, arguments, hosts)) {
    for (const Mode& mode : request.modes)
      fmt::print("{} {}\n", one_line(request.subject), label(mode));
  }
  return 0;
}

}  // namespace

Command list_command() {
  std::vector<Flag> flags = plan_flags();
  flags.push_back(
      {"config", "", "print the config that the subject is built with, after any shrinking"});
  return {"list", "[SUBJECT...]", "Show subjects, axes and cases without running them",
          0,      kAnyNumber,     flags,
          list};
}

}  // namespace gradparity::cli
