#include "schedule/shared_setup.h"

#include "judging/deltas.h"
#include "recording/spill_file.h"

namespace gradparity {
namespace {

/// QLoRA's model differs with the checkpointing and the precision, and freezing takes no time.
bool shares_adapters(Tuning tuning) {
  return tuning == Tuning::lora || tuning == Tuning::lora_opendelta;
}

}  // namespace

void SharedSetup::stop_sharing() {
  is_sharing_ = false;
  parents_.clear();
}

std::optional<Run> SharedSetup::run(const Trial& trial, int ranks) {
  const bool adds_adapters = shares_adapters(trial.mode.tuning);
  if (!is_sharing_ || (!adds_adapters && modules_.empty())) return {};
  auto& parent = adds_adapters ? parents_[{trial.mode.tuning, trial.layout.adapted}] : parents_[{}];
  if (!parent) parent = std::make_unique<PreparedParent>(host_, adds_adapters);
  std::optional<Run> run = parent->run({modules_, trial, ranks, threads_, timeout_});
  if (run) {
    spill_file::adopt_tensors(*run);
  } else {
    stop_sharing();
  }
  return run;
}

void SharedSetup::learn_imports(const Trial& control, const Run& first) {
  if (!is_sharing_ || first.failure) return;
  const size_t known = modules_.size();
  for (const std::string& module : first.ranks.front().imports) {
    if (!std::ranges::contains(modules_, module)) modules_.push_back(module);
  }
  if (modules_.size() == known) return;
  const std::optional<Run> second = run(control, static_cast<int>(first.ranks.size()));
  if (!second || !same_results(first, *second)) stop_sharing();
}

}  // namespace gradparity
