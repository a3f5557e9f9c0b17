#include "conclude.h"

#include <fmt/core.h>

#include <cstdlib>

#include "console.h"
#include "hosts.h"
#include "known.h"
#include "reports/folder.h"
#include "reports/paths.h"
#include "reports/terminal.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

constexpr const char* kDefaultFolder = "gradparity-report";

}  // namespace

std::vector<Flag> Conclusion::flags() {
  return {{"out", "DIR", fmt::format("where the reports go (default: {})", kDefaultFolder)},
          {"expect", "FILE", "known failures; any other result fails the run"},
          {"update-expectations", "", "rewrite that file from the results"}};
}

Conclusion::Conclusion(const Arguments& arguments)
    : folder_(arguments.text("out", kDefaultFolder)),
      expected_file_(arguments.text("expect")),
      update_(arguments.has("update-expectations")) {
  if (folder_.empty()) throw UsageError{"--out needs the name of a folder"};
  if (arguments.has("expect")) {
    expected_ = (update_ ? read_expectations_if_any : read_expectations)(expected_file_);
  } else if (update_) {
    throw UsageError{"--update-expectations needs --expect FILE"};
  }
}

int Conclusion::publish(Report& report) const {
  if (expected_) apply(update_ ? updated(*expected_, report) : *expected_, report);
  mark_known_failures(report);
  const char* home = std::getenv("HOME");
  make_paths_relative(
      report,
      {std::filesystem::current_path(), package_folder().parent_path(), home == nullptr ? "" : home,
       std::filesystem::weakly_canonical(std::filesystem::absolute(folder_))});
  fmt::print("{}", terminal_summary(report, wants_colour(), folder_));
  write_folder(report, folder_);
  fmt::print("Report: {}\n", one_line((folder_ / file_name(Format::html)).string()));
  if (update_ && update_expectations(expected_file_, report)) {
    fmt::print("Updated: {}\n", one_line(expected_file_.string()));
  }
  return exit_status(report);
}

}  // namespace gradparity::cli
