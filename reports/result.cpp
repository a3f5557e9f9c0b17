#include "reports/result.h"

#include <algorithm>

namespace gradparity {

Status status(const ModelResult& model) {
  Status first = Status::unsupported;
  for (const CaseResult& one : model.cases) first = std::min(first, one.status);
  return first;
}

int exit_status(const Report& report) {
  Status first = Status::unsupported;
  for (const ModelResult& model : report.models) first = std::min(first, status(model));
  if (first == Status::fail) return 1;
  return first == Status::pass ? 0 : 3;
}

}  // namespace gradparity
