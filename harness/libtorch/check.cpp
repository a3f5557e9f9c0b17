#include <dlfcn.h>
#include <gradparity/check.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cases/planning.h"
#include "host.h"
#include "reports/terminal.h"
#include "schedule/scheduler.h"

namespace gradparity {
namespace {

constexpr const char* kServing = "GRADPARITY_SERVING";

/// The socket's number is the last argument, and the program's own main() has kept those.
[[noreturn]] void become_host() {
  std::ifstream arguments("/proc/self/cmdline");
  std::string last;
  for (std::string argument; std::getline(arguments, argument, '\0');) last = argument;
  native::serve_subjects(std::stoi(last));
  _exit(0);
}

Launch second_run(const std::vector<std::string>& arguments) {
  // Turn off gtest sharding: a shard might not include the test that calls this function.
  Launch launch{{std::filesystem::canonical("/proc/self/exe")},
                {{kServing, "1"},
                 {"OMP_NUM_THREADS", "1"},
                 {"CUDA_VISIBLE_DEVICES", ""},
                 {"GTEST_TOTAL_SHARDS", "1"},
                 {"GTEST_SHARD_INDEX", "0"}}};
  launch.arguments.insert(launch.arguments.end(), arguments.begin(), arguments.end());
  return launch;
}

/// The `gradparity` command that was installed or built with this library.
std::string command_line_program() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&become_host), &library);
  const std::filesystem::path installed =
      std::filesystem::canonical(library.dli_fname).parent_path() / "gradparity/bin/gradparity";
  return std::filesystem::exists(installed) ? installed.string() : GRADPARITY_BUILT_PROGRAM;
}

Mode mode_of(const std::string& label) {
  Mode mode;
  std::istringstream parts(label);
  each_axis([&]<class Enum>(Enum Mode::* axis) {
    if (std::string part; std::getline(parts, part, '/')) mode.*axis = parse<Enum>(part);
  });
  return mode;
}

Request request_of(const Axes& axes) {
  Request request{.modes = expand(axes)};
  mark_defaulted(request, axes);
  return request;
}

}  // namespace

std::vector<std::string> libtorch::mode_labels(const std::map<std::string, std::string>& axes) {
  std::vector<std::string> labels;
  for (const Mode& mode : modes_for(request_of(axes), {.checkpointing_on = true}))
    labels.push_back(label(mode));
  return labels;
}

Checked libtorch::check_case(const std::string& subject, const std::string& mode_label,
                             const std::vector<std::string>& arguments,
                             const std::optional<std::map<std::string, std::string>>& axes) {
  if (std::getenv(kServing) != nullptr) become_host();
  static WarmParent parent(second_run(arguments));
  const Request request{native::kLinked + subject, {mode_of(mode_label)}};
  Configuration configuration;
  const Listener listener{
      .surveyed = [&](const Configuration& found, int) { configuration = found; }};
  Schedule done = run_jobs({{request, &parent}}, 1, listener);
  if (axes &&
      !std::ranges::contains(modes_for(request_of(*axes), configuration), request.modes.front())) {
    return {Checked::Outcome::skipped, "this is not among the subject's default cases"};
  }
  CaseResult& result = done.models.at(0).cases.at(0);
  result.reproduce.clear();  // The test's name already says how to rerun it.
  if (result.status == Status::pass) return {Checked::Outcome::passed};
  // If nothing checkpoints, skipping every case would read as a pass.
  const bool skipped = result.status == Status::unsupported && result.reason != native::kNoRegions;
  return {skipped ? Checked::Outcome::skipped : Checked::Outcome::failed, describe(result)};
}

Checked libtorch::check_port(const std::string& subject, const std::string& reference,
                             const std::vector<std::string>& flags,
                             const std::vector<std::string>& arguments) {
  if (std::getenv(kServing) != nullptr) become_host();
  const WarmParent parent(second_run(arguments));
  std::string folder = std::filesystem::temp_directory_path() / "gradparity-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return {.text = "cannot make a folder like " + folder};
  Launch command{{command_line_program(), "port", native::kLinked + subject, "--against", reference,
                  "--no-matrix"}};
  if (!std::ranges::any_of(flags,
                           [](const std::string& flag) { return flag.starts_with("--out"); }))
    command.arguments.append_range(std::array<std::string, 2>{"--out", folder});
  command.arguments.append_range(flags);
  command.arguments.emplace_back("--host");
  auto [status, text] = run_to_the_end(command, parent.socket());
  std::filesystem::remove_all(folder);
  if (status == 0) return {Checked::Outcome::passed};
  return {.text = text.substr(0, text.rfind("Report: " + folder))};
}

}  // namespace gradparity
