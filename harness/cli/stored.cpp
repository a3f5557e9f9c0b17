// The commands that work on stored runs.

#include <fmt/core.h>

#include <future>

#include "commands.h"
#include "conclude.h"
#include "console.h"
#include "dependencies/record.h"
#include "reports/diff.h"
#include "reports/folder.h"
#include "reports/merge.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

namespace fs = std::filesystem;

int render_stored_run(const Arguments& arguments) {
  const auto format = parse<Format>(arguments.text("format", "markdown"));
  const fs::path source = arguments.operands.front();
  const Report report = read_folder(source);
  if (format != Format::html && !arguments.has("out")) {
    fmt::print("{}", render(report, format));
    return 0;
  }
  const fs::path beside = fs::is_directory(source) ? source : fs::absolute(source).parent_path();
  fmt::print("{}\n",
             one_line(write_format(report, format, arguments.text("out", beside)).string()));
  return 0;
}

int merge_runs(const Arguments& arguments) {
  const Conclusion conclusion(arguments);
  Report report = merge_folders({arguments.operands.begin(), arguments.operands.end()});
  DependencyRecord joined;
  for (const std::string& folder : arguments.operands) {
    const DependencyRecord part = DependencyRecord::read(folder);
    for (const auto& [request, entry] : part.entries()) joined.add_from(part, request);
  }
  const int status = conclusion.publish(report);
  if (!joined.entries().empty()) joined.write(conclusion.folder());
  return status;
}

int compare_runs(const Arguments& arguments) {
  auto after = std::async(std::launch::async, read_folder, arguments.operands[1]);
  const Report before = read_folder(arguments.operands[0]);
  const Diff changes = diff(before, after.get());
  fmt::print("{}", diff_text(changes, wants_colour()));
  return exit_status(changes);
}

}  // namespace

Command report_command() {
  return {"report",
          "DIR",
          "Render a stored run again",
          1,
          1,
          {{"format",
            "NAME",
            "html, markdown, junit, json or compatibility (default: markdown)",
            {Names<Format>::values.begin(), Names<Format>::values.end()}},
           {"out", "DIR", "write there (default: standard output, and for html the run's folder)"}},
          render_stored_run};
}

Command merge_command() {
  return {"merge",   "DIR...", "Join the shards of a run", 1, kAnyNumber, Conclusion::flags(),
          merge_runs};
}

Command diff_command() {
  return {"diff", "OLD_DIR NEW_DIR", "Show what broke and what was fixed between two runs", 2, 2,
          {},     compare_runs};
}

}  // namespace gradparity::cli
