#pragma once

#include <random>

#include "../cases/scratch.h"
#include "cases/matrix.h"
#include "reports/result.h"

namespace gradparity {

using testing::HasSubstr;
using testing::Not;

/// Text that each format would act on, if it let it.
inline const std::string kMarkup = "<img src=x> & \"q\" ]]> | `a` *b* \x1b]0;title\x07 \xff";

inline Finding finding_of(Cause cause) {
  return {Kind::missing_grad,
          cause,
          "48 gradients are missing",
          "layers.0",
          "model.py",
          12,
          "  x = block(x)",
          {"layers.0.weight"},
          {"no input requires a gradient"},
          Remedy{"make the inputs require gradients", true}};
}

inline void set(CaseResult& result, Status status, const std::vector<Cause>& causes = {}) {
  result.status = status;
  result.findings.clear();
  for (const Cause cause : causes) result.findings.push_back(finding_of(cause));
  result.reason = judged(result) ? "" : "some reason";
}

inline ModelResult passing(const std::string& subject, const Axes& axes = {}) {
  ModelResult model{subject, "Model", 41280};
  for (const Mode& mode : expand(axes)) {
    model.cases.push_back({.mode = mode,
                           .status = Status::pass,
                           .cleared = "equal bits",
                           .grads = {20},
                           .memory = Memory{4 << 20, 1 << 20},
                           .regions = 2,
                           .reproduce = reproduce(subject, mode, {})});
  }
  return model;
}

/// Fails with frozen-inputs wherever LoRA meets the reentrant flavour.
inline ModelResult frozen(const std::string& subject, const Axes& axes = {}) {
  ModelResult model = passing(subject, axes);
  for (CaseResult& result : model.cases) {
    if (result.mode.tuning != Tuning::lora || result.mode.checkpoint != Checkpoint::reentrant)
      continue;
    set(result, Status::fail, {Cause::frozen_inputs});
    result.layers = {{"layers.0", 0.5, 24}};
  }
  return model;
}

inline Report report_of(std::vector<ModelResult> models) {
  return {{{"torch", "2.13.0"}}, std::move(models)};
}

/// Has at least one pass in each model.
inline Report random_report(std::mt19937& random, const std::string& letters) {
  Report report = report_of({});
  for (const char letter : letters) {
    ModelResult& model = report.models.emplace_back(passing(std::string("hf:") + letter));
    for (size_t i = 1; i < model.cases.size(); ++i) {
      const auto status = static_cast<Status>(random() % 5);
      std::vector<Cause> causes;
      if (status == Status::fail) causes = {Cause(random() % 3), Cause(random() % 3)};
      set(model.cases[i], status, causes);
    }
  }
  return report;
}

inline size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace gradparity
