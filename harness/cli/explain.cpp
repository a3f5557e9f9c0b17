#include <fmt/core.h>

#include "cases/causes.h"
#include "commands.h"

namespace gradparity::cli {
namespace {

int show(const Arguments& arguments) {
  if (arguments.has("markdown")) {
    fmt::print("{}", catalogue_markdown());
  } else if (!arguments.operands.empty()) {
    fmt::print("{}", explain(parse<Cause>(arguments.operands.front())));
  } else {
    for (const Cause cause : every<Cause>())
      fmt::print("{:<24}{}\n", name(cause), entry(cause).title);
  }
  return 0;
}

}  // namespace

Command explain_command() {
  return {"explain", "[CAUSE]", "Show the mechanism and the remedy of a cause",
          0,         1,         {{"markdown", "", "print the whole catalogue as Markdown"}},
          show};
}

}  // namespace gradparity::cli
