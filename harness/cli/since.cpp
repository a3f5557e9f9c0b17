#include "since.h"

#include <fmt/core.h>

#include <algorithm>
#include <expected>
#include <ranges>

#include "journal.h"
#include "reports/folder.h"
#include "reports/scripts.h"
#include "reports/text.h"

namespace gradparity::cli {
namespace {

namespace fs = std::filesystem;

/// A busy machine or a full disk can give these results too.
bool may_be_the_machines(const CaseResult& result) {
  return result.status == Status::error || result.status == Status::inconclusive;
}

/// Undoes what was added to a result when its report was written.
void mark_taken_over(CaseResult& result) {
  result.taken_over = true;
  result.expectation = Expectation::none;
  result.expected_causes.clear();
  forget_project(result.script_text);
}

class EarlierRun {
 public:
  EarlierRun(Report report, const DependencyRecord& record, Inspectors& inspectors)
      : report_(std::move(report)), record_(record), inspectors_(inspectors) {}

  /// Its results for a request, or why they do not hold.
  std::expected<ModelResult, std::string> results_for(const Request& request,
                                                      const std::string& key) {
    const auto entry = record_.entries().find(key);
    const auto model = std::ranges::find_if(report_.models, [&](const ModelResult& one) {
      return entry != record_.entries().end() && one.subject == request.subject &&
             results_digest(one) == entry->second.results;
    });
    if (model == report_.models.end())
      return std::unexpected("no result is recorded for these modes, options and interpreter");
    if (std::ranges::any_of(model->cases, may_be_the_machines))
      return std::unexpected("a case had no verdict");
    // A subject's own groups are the smallest, and the likeliest to have changed.
    std::vector<std::string> groups(std::from_range, entry->second.groups);
    std::ranges::stable_sort(groups, {}, [&](const auto& id) { return record_.group(id).size(); });
    for (const std::string& id : groups) {
      if (const auto& change = change_in(id, request)) return std::unexpected(*change);
    }
    ModelResult taken = *model;
    std::ranges::for_each(taken.cases, mark_taken_over);
    return taken;
  }

 private:
  const std::optional<std::string>& change_in(const std::string& group, const Request& request) {
    auto [known, is_new] = changes_.try_emplace({group, request.options.python});
    if (!is_new) return known->second;
    for (const Dependency& dependency : record_.group(group)) {
      known->second = inspectors_.of(request).change(dependency);
      if (known->second) break;
    }
    return known->second;
  }

  Report report_;
  const DependencyRecord& record_;
  Inspectors& inspectors_;
  std::map<std::pair<std::string, std::string>, std::optional<std::string>> changes_;
};

}  // namespace

TakenOver take_over(const fs::path& folder, const std::vector<Request>& requests,
                    Inspectors& inspectors) {
  TakenOver taken;
  Report report;
  try {
    std::error_code ignored;
    // A run that was cut short has removed the report, and still holds what it took over from it.
    if (fs::exists(folder / kProgressFile, ignored) &&
        !fs::exists(folder / file_name(Format::json), ignored)) {
      Unfinished run = read_unfinished(folder);
      report.models.append_range(std::views::values(run.models));
      taken.record = std::move(run.record);
    } else {
      report = read_folder(folder);
      taken.record =
          DependencyRecord::read(fs::is_directory(folder) ? folder : folder.parent_path());
    }
  } catch (const UsageError& error) {
    return {.reasons = {fmt::format("nothing is taken over: {}", error.what())}};
  }
  EarlierRun earlier(std::move(report), taken.record, inspectors);
  std::map<std::string, std::vector<std::string>> by_reason;
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::string key = inspectors.key(requests[i]);
    if (auto model = earlier.results_for(requests[i], key)) {
      taken.entries[i] = taken.record.entries().at(key);
      taken.models[i] = std::move(*model);
    } else {
      by_reason[model.error()].push_back(requests[i].subject);
    }
  }
  for (const auto& [reason, subjects] : by_reason)
    taken.reasons.push_back(fmt::format("running {}: {}", some_of(subjects), reason));
  return taken;
}

}  // namespace gradparity::cli
