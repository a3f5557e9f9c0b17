#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cases/request.h"
#include "reports/result.h"
#include "schedule/warm_parent.h"

namespace gradparity {

/// A subject with the parent whose forks can run it.
struct Job {
  Request request;
  WarmParent* parent = nullptr;
  std::vector<Mode> done;  ///< Finished by an earlier run, so they are skipped.
};

struct Schedule {
  std::vector<ModelResult> models;        ///< In the order of the jobs, and of their modes.
  std::vector<std::string> bad_subjects;  ///< A line for each subject that proved to be bad input.
};

/// Receives results as they arrive.
struct Listener {
  /// The user's files that a subject was built from.
  std::function<void(const std::vector<std::string>&)> sources = [](const auto&) {};
  /// What a subject arrives with, and how many cases that adds to those planned; it may be below 0.
  std::function<void(const Configuration&, int)> surveyed = [](auto&&...) {};
  /// With the job's index, and its model without the cases.
  std::function<void(size_t, const ModelResult&, const CaseResult&)> result = [](auto&&...) {};
  /// What a slow case is busy with.
  std::function<void(const std::string&)> activity = [](const auto&) {};
  /// With the job's index. It comes before each result that may depend on them.
  std::function<void(size_t, const std::vector<Access>&)> accesses = [](auto&&...) {};
};

/// How many workers the cores and the memory allow for these jobs.
int affordable_workers(const std::vector<Job>& jobs);

/// Runs every case on at most `workers` workers at a time.
Schedule run_jobs(const std::vector<Job>& jobs, int workers, const Listener& listener);

}  // namespace gradparity
