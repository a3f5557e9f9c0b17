#include <fmt/core.h>

#include <algorithm>

#include "commands.h"
#include "plan.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

/// A small healthy model that comes with the package.
constexpr const char* kSample = "gradparity.sample:build";

/// One mode for each value of each axis, with the others at their plainest.
std::vector<std::pair<AxisValue, Mode>> probes() {
  std::vector<std::pair<AxisValue, Mode>> all;
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    for (const Enum value : every<Enum>()) {
      Mode mode{Checkpoint::non_reentrant};
      mode.*axis = value;
      // Skip as-configured: it needs nothing beyond non-reentrant, and the sample has no
      // checkpoints.
      if (mode.checkpoint == Checkpoint::as_configured) mode.checkpoint = Checkpoint::non_reentrant;
      if (mode.backward == Backward::inside) mode.precision = Precision::bf16;
      all.push_back({{Names<Enum>::what, name(value)}, mode});
    }
  });
  return all;
}

std::string outcome(const CaseResult& result) {
  if (result.status == Status::pass) return "runs";
  const bool failed = result.status == Status::fail;
  return fmt::format("{}: {}", failed ? "runs, and fails on a healthy model" : "cannot run",
                     one_line(failed ? result.findings.at(0).message : result.reason, 200));
}

int examine(const Arguments& arguments) {
  Request request{kSample, {}, options_of(arguments)};
  // The default backend would take minutes.
  request.options.compile_backend = "aot_eager";
  for (const auto& [value, mode] : probes()) {
    if (!std::ranges::contains(request.modes, mode)) request.modes.push_back(mode);
  }
  Hosts hosts(arguments.program);
  fmt::print("{:<14}{}\n{:<14}{}\n", "gradparity", GRADPARITY_VERSION, "interpreter",
             one_line(hosts.interpreter(request.options)));
  std::map<std::string, std::string> environment;
  hosts.warm({request}, environment);
  for (const auto& [library, version] : environment)
    fmt::print("{:<14}{}\n", library, one_line(version));
  if (!environment.contains("transformers")) {
    fmt::print("{:<14}absent, and hf: subjects need it: pip install transformers\n",
               "transformers");
  }
  fmt::print("{:<14}{}\n\nOn --device {}:\n", "LibTorch host",
             Hosts::has_native() ? "built" : "not built", name(request.options.device));
  const std::vector<Job> jobs{{request, &hosts.parent(request)}};
  const ModelResult model = run_jobs(jobs, affordable_workers(jobs), {}).models.at(0);
  for (const auto& [value, mode] : probes()) {
    fmt::print("  {:<32}{}\n", fmt::format("--{} {}", value.axis, value.value),
               outcome(*std::ranges::find(model.cases, mode, &CaseResult::mode)));
  }
  return std::ranges::contains(model.cases, Status::pass, &CaseResult::status) ? 0 : 3;
}

}  // namespace

Command doctor_command() {
  std::vector<Flag> flags = plan_flags();
  std::erase_if(flags,
                [](const Flag& flag) { return flag.name != "python" && flag.name != "device"; });
  return {"doctor", "", "Show the libraries found, and try each axis value", 0, 0, flags, examine};
}

}  // namespace gradparity::cli
