#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "cases/json_file.h"
#include "cases/suite.h"
#include "reports/expectations.h"
#include "reports/files.h"
#include "reports/mode_pattern.h"
#include "reports/text.h"

namespace gradparity {
namespace {

namespace fs = std::filesystem;

std::set<Kind> read_kinds(const Json& entry) {
  std::set<Kind> kinds;
  const auto given = entry.find("kinds");
  if (!given) return kinds;
  std::string list = given->comma_list();
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  for (std::string word; words >> word;) {
    kinds.insert(given->located([&] { return parse<Kind>(word); }));
  }
  if (kinds.empty()) given->refuse("expected a kind of finding, such as wrong_grad");
  return kinds;
}

Outcome read_outcome(const Json& entry) {
  const auto status = entry.find("status");
  const Status named = status ? status->named<Status>() : Status::fail;
  if (named == Status::fail) return {named, entry.at("cause").named<Cause>(), read_kinds(entry)};
  if (named >= Status::pass) entry.at("status").refuse("expected fail, error or inconclusive");
  if (const auto cause = entry.find("cause")) cause->refuse("only a failure has a cause");
  if (const auto kinds = entry.find("kinds")) kinds->refuse("only a failure has kinds of finding");
  return {named};
}

std::string outcome_members(const Outcome& outcome) {
  if (outcome.status != Status::fail) return fmt::format(R"("status": "{}")", name(outcome.status));
  std::string members = fmt::format(R"("cause": "{}")", name(outcome.cause));
  std::vector<std::string> kinds;
  kinds.reserve(outcome.kinds.size());
  for (const Kind kind : outcome.kinds) kinds.emplace_back(name(kind));
  if (!kinds.empty()) members += fmt::format(R"(, "kinds": "{}")", join(kinds, ","));
  return members;
}

Known read_entry(const Json& entry) {
  entry.allow_keys(with_axis_keys({"subject", "cause", "kinds", "status", "note"}));
  const std::vector<Mode> modes = read_modes(entry);
  Known known{entry.at("subject").text(), read_outcome(entry), {modes.begin(), modes.end()}};
  if (const auto note = entry.find("note")) known.note = note->text();
  return known;
}

/// The axes of `pattern` as members of an entry, without those that their defaults stand for.
std::string axis_members(const ModePattern& pattern) {
  Axes axes;
  for (const AxisHelp& help : axis_help()) axes[help.axis] = "all";
  for (const AxisChoice& choice : choices(pattern)) axes[choice.axis] = join(choice.values, ",");
  const std::vector<Mode> modes = expand(axes);
  std::string out;
  for (const AxisHelp& help : axis_help()) {
    Axes usual = axes;
    usual.erase(help.axis);
    if (expand(usual) != modes) out += fmt::format(R"(, "{}": "{}")", help.axis, axes[help.axis]);
  }
  return out;
}

/// One line for each entry, so that a change reads well in a review.
std::string file_text(const Expectations& expectations) {
  Axes all;
  for (const AxisHelp& help : axis_help()) all[help.axis] = "all";
  const std::vector<Mode> modes = expand(all);
  const std::set<Mode> every_mode(modes.begin(), modes.end());

  std::map<std::set<Mode>, std::vector<std::string>> texts;  // Most models fail in the same modes.
  std::vector<std::string> lines;
  for (const Known& entry : expectations.known) {
    std::vector<std::string>& products = texts[entry.modes];
    if (products.empty()) {
      for (const auto& pattern : cover(entry.modes, every_mode))
        products.push_back(axis_members(pattern));
    }
    const std::string outcome = outcome_members(entry.outcome);
    const std::string note = entry.note.empty() ? "" : R"(, "note": )" + json_string(entry.note);
    std::string lead;
    for (const std::string& comment : entry.comments) lead += "\n    " + comment;
    for (const std::string& axes : products) {
      lines.push_back(fmt::format("{}\n    {{\"subject\": {}, {}{}{}}}", lead,
                                  json_string(entry.subject), outcome, axes, note));
      lead.clear();
    }
  }
  std::string head;
  for (const std::string& comment : expectations.comments) head += comment + '\n';
  return fmt::format("{}{{\n  \"schema\": {},\n  \"known\": [{}\n  ]\n}}\n", head,
                     kExpectationsSchema, join(lines, ","));
}

}  // namespace

Expectations read_expectations(const fs::path& path) {
  const std::string text = read_text(path);
  const Json document = Json::parse(text, path.string());
  document.allow_schema(kExpectationsSchema);
  document.allow_keys({"$schema", "schema", "known"});
  Expectations expectations;
  for (const Json& entry : document.at("known").items()) {
    expectations.known.push_back(read_entry(entry));
  }
  for (JsonComment& comment : json_comments(text)) {
    const bool in_list = comment.item < expectations.known.size();
    (in_list ? expectations.known[comment.item].comments : expectations.comments)
        .push_back(std::move(comment.text));
  }
  return expectations;
}

Expectations read_expectations_if_any(const fs::path& path) {
  std::error_code error;
  const bool empty = fs::file_size(path, error) == 0;
  if (empty || error == std::errc::no_such_file_or_directory) return {};
  return read_expectations(path);
}

bool update_expectations(const fs::path& path, const Report& report) {
  std::error_code unwritable;  // replace_file tells the reason.
  const fs::path file = fs::weakly_canonical(fs::absolute(path), unwritable);
  fs::create_directories(file.parent_path(), unwritable);
  const FolderLock lock(file.parent_path());  // Shards that update one file take turns.
  lock.wait();
  const Expectations before = read_expectations_if_any(path);
  const Expectations after = updated(before, report);
  if (after == before && fs::exists(file, unwritable) && !fs::is_empty(file, unwritable)) {
    return false;
  }
  replace_file(file, file_text(after));
  return true;
}

}  // namespace gradparity
