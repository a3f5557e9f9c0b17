// The parsers of what users type and save.

#include <algorithm>
#include <array>
#include <sstream>

#include "cases/json_file.h"
#include "cases/matrix.h"
#include "cases/shard.h"
#include "cases/subject.h"
#include "cases/suite.h"
#include "reports/expectations.h"
#include "reports/report_json.h"
#include "targets.h"

namespace gradparity::fuzz {
namespace {

bool accepts(const auto& parse) {
  try {
    parse();
    return true;
  } catch (const UsageError& error) {
    require(*error.what() != '\0', "a refusal gives its cause");
    return false;
  }
}

/// Subjects name files, and a fuzzed one must name only those of the scratch folder.
bool may_leave_folder(const std::string& text) {
  constexpr std::array kWays{"..", "~", "\"/", ":/", "\\/", "\\u002", "\\u003", "\\u007"};
  return text.starts_with('/') ||
         std::ranges::any_of(kWays, [&](auto way) { return text.find(way) != text.npos; });
}

const std::filesystem::path& folder_of_subjects() {
  static const std::filesystem::path folder = [] {
    scratch_file("model.py", "");
    scratch_file("libmine.so", "");
    scratch_file("config.json", R"({"model_type": "llama"})");
    return scratch_file("inner.json", R"(["hf:t5"])").parent_path();
  }();
  return folder;
}

bool subject(const std::string& input) {
  if (may_leave_folder(input)) return false;
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(folder_of_subjects());
  const bool accepted = accepts([&] { parse_subject(input); });
  std::filesystem::current_path(before);
  return accepted;
}

/// A flag and its value on each line.
bool axes(const std::string& input) {
  return accepts([&] {
    Axes given;
    std::istringstream lines(input);
    for (std::string flag, value; std::getline(lines, flag, '=') && std::getline(lines, value);) {
      if (flag != "shard") {
        given[flag] = value;
        continue;
      }
      const Shard shard = parse_shard(value);
      require(1 <= shard.index && shard.index <= shard.count, "a shard is one of its count");
    }
    const std::vector<Mode> modes = expand(given);
    require(!modes.empty(), "a run has a mode");
    require(std::ranges::adjacent_find(modes) == modes.end(), "no mode comes twice");
  });
}

bool suite(const std::string& input) {
  if (may_leave_folder(input)) return false;
  folder_of_subjects();
  return accepts([&] {
    for (const Request& request : read_suite(scratch_file("suite.json", input), {}, {})) {
      require(!request.modes.empty(), "a request has a mode");
      require(request.options.ranks > 0 && request.options.timeout > 0, "options are in range");
    }
  });
}

bool expectations(const std::string& input) {
  const std::filesystem::path file = scratch_file("expectations.json", input);
  Expectations before;
  if (!accepts([&] { before = read_expectations(file); })) return false;
  const CaseResult failed{.status = Status::fail, .findings = {Finding{}}};
  update_expectations(file, {.models = {{.subject = "a new failure", .cases = {failed}}}});
  const auto comments = [](const Expectations& all) {
    size_t count = all.comments.size();
    for (const Known& entry : all.known) count += entry.comments.size();
    return count;
  };
  require(comments(read_expectations(file)) == comments(before), "an update keeps each comment");
  return true;
}

bool report(const std::string& input) {
  Report read;
  if (!accepts([&] { read = report_from_json(std::string_view(input)); })) return false;
  const std::string text = to_json(read);
  require(to_json(report_from_json(std::string_view(text))) == text, "a report reads back");
  return true;
}

std::string sample(const std::string& name) {
  return read_text(GRADPARITY_SOURCE "/tests/formats/" + name);
}

}  // namespace

std::vector<Target> text_targets() {
  return {
      {"subject",
       subject,
       {"hf:llama", "native:gpt2", "case:all", "model.py", "model.py:make", "libmine.so:net",
        "package.module:build", "config.json", "inner.json", "."}},
      {"axes",
       axes,
       {"checkpoint=Reentrant,offload\nprecision=bf16, fp16\nbackward=inside\nshard=2/4",
        "tuning=lora\nparallel=zero3,ddp\nstep=all"}},
      {"suite",
       suite,
       {"\xEF\xBB\xBF[\"hf:llama\", // a note\r\n\"inner.json\", \"model.py:build\"]",
        R"({"schema": 1, "subjects": [{"subject": "config.json", "precision": ["bf16"],
            "seed": 5e2, "ranks": 4, "timeout": 1.5, "python": "env/python", "size": "full",
            "device": "cpu", "pretrained": false, "note": "NaN"}]})"}},
      {"expectations",
       expectations,
       {sample("expectations-1.json"),
        "// head\n{\"known\": [/* one */ {\"subject\": \"a\", \"status\": \"error\"} // why\n]}"}},
      {"report",
       report,
       {sample("report-1.json"), R"({"schema": 1, "models": [], "x": [NaN, -Infinity]})"}}};
}

}  // namespace gradparity::fuzz
