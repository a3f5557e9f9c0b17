#include "reports/totals.h"

#include <fmt/core.h>

#include "reports/text.h"

namespace gradparity {
namespace {

std::map<Expectation, size_t> count_expectations(const Report& report) {
  std::map<Expectation, size_t> status_counts;
  for (const ModelResult& model : report.models) {
    for (const CaseResult& result : model.cases) ++status_counts[result.expectation];
  }
  status_counts.erase(Expectation::none);
  return status_counts;
}

}  // namespace

StatusCounts count_cases(const ModelResult& model) {
  StatusCounts status_counts;
  for (const CaseResult& result : model.cases) ++status_counts[result.status];
  return status_counts;
}

StatusCounts count_cases(const Report& report) {
  StatusCounts status_counts;
  for (const ModelResult& model : report.models) {
    for (const CaseResult& result : model.cases) ++status_counts[result.status];
  }
  return status_counts;
}

StatusCounts count_models(const Report& report) {
  StatusCounts status_counts;
  for (const ModelResult& model : report.models) ++status_counts[status(model)];
  return status_counts;
}

size_t total(const StatusCounts& status_counts) {
  size_t sum = 0;
  for (const auto& [status, count] : status_counts) sum += count;
  return sum;
}

std::string describe_counts(const StatusCounts& status_counts) {
  std::vector<std::string> parts;
  for (const auto& [status, count] : status_counts) {
    parts.push_back(fmt::format("{} {}", count, name(status)));
  }
  return join(parts, ", ");
}

std::string totals_line(const Report& report) {
  const StatusCounts cases = count_cases(report);
  std::string line = counted(report.models.size(), "model") + ", " + counted(total(cases), "case");
  if (!cases.empty()) line += ": " + describe_counts(cases);
  std::vector<std::string> marks;
  for (const auto& [expectation, count] : count_expectations(report)) {
    marks.push_back(fmt::format("{} {}", count, name(expectation)));
  }
  if (!marks.empty()) line += fmt::format(" ({})", join(marks, ", "));
  const auto taken_over = std::ranges::count_if(report.models, is_taken_over);
  if (taken_over > 0) line += fmt::format("; {} taken over", counted(taken_over, "model"));
  if (report.share) {
    line += fmt::format("; shard {}/{}", report.share->shard.index, report.share->shard.count);
  }
  return line;
}

std::string verdict_line(const Report& report) {
  const bool expectations = !count_expectations(report).empty();
  const StatusCounts cases = count_cases(report);
  switch (exit_status(report)) {
    case 0:
      return expectations ? "PASS: every judged case did what the expectations say"
                          : "PASS: every judged case passed";
    case 1:
      return expectations ? "FAIL: the run differs from the expectations"
                          : "FAIL: faults were found in " +
                                counted(count_models(report)[Status::fail], "model");
    default:
      return cases.contains(Status::pass) || cases.contains(Status::fail)
                 ? "INCOMPLETE: some cases could not be judged"
                 : "INCOMPLETE: no case was judged";
  }
}

}  // namespace gradparity
