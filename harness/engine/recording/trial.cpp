#include "recording/trial.h"

#include <cmath>
#include <numbers>

namespace gradparity {

double Trial::jitter_factor() const { return 1 - std::fmod(jitter * std::numbers::phi, 1.0) / 2; }

Trial control_of(Trial trial) {
  const bool same_path = trial.has(Intervention::same_path);
  trial.only_region = -1;
  trial.restored.clear();
  trial.remedy_code.clear();
  trial.remedy_globals.clear();
  trial.repeated_modules.clear();
  std::erase_if(trial.interventions, [](Intervention intervention) {
    return intervention < Intervention::cast_cache_off || intervention == Intervention::same_path;
  });
  if (same_path) return with(trial, Intervention::bypass);
  trial.checkpointing = false;
  trial.mode.checkpoint = Mode{}.checkpoint;
  return trial;
}

Trial in_fp32(Trial trial) {
  trial.mode = without_autocast(trial.mode);
  trial.loss_scale = 1;
  trial.cast_weights = false;
  return trial;
}

Trial in_eager_mode(Trial trial) {
  std::erase(trial.interventions, Intervention::eager_random);
  if (trial.mode.compile == Compile::off) return with(trial, Intervention::eager);
  trial.mode.compile = Compile::off;
  return trial;
}

Trial with(Trial trial, Intervention intervention) {
  if (!trial.has(intervention)) trial.interventions.push_back(intervention);
  return trial;
}

}  // namespace gradparity
