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
};

struct Schedule {
  std::vector<ModelResult> models;        ///< In the order of the jobs, and of their modes.
  std::vector<std::string> bad_subjects;  ///< A line for each subject that proved to be bad input.
};

using OnCase = std::function<void(const std::string& subject, const CaseResult&)>;

/// Runs every case on at most `workers` workers at a time.
Schedule run_jobs(const std::vector<Job>& jobs, int workers, const OnCase& on_case);

}  // namespace gradparity
