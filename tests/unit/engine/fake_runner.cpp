#include "fake_runner.h"

#include <cmath>
#include <random>

#include "recording/recorder.h"

namespace gradparity {
namespace {

constexpr int64_t kActivations = 400'000;

int significand(const Trial& trial) {
  if (trial.float64) return 53;
  if (trial.mode.precision == Precision::fp32) return 24;
  return trial.mode.precision == Precision::bf16 ? 8 : 11;
}

double rounded(double value, int bits) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits);
}

Tensors compute(const FakeRunner& script, const Trial& trial, int step) {
  std::mt19937 random(2 * script.seed + step);
  std::normal_distribution<double> normal;
  const int bits = significand(trial);
  const double jitter = 1 - 0.071 * trial.jitter;
  const auto element = [&](bool cancels) {
    std::vector<double> terms(12);
    double total = 0;
    for (double& term : terms) total += term = normal(random);
    if (cancels) terms.push_back(-total);
    if (script.reorders && trial.checkpointing) std::ranges::reverse(terms);
    double sum = 0;
    for (const double term : terms) {
      sum = rounded(sum + rounded(term * script.scale * trial.loss_scale * jitter, bits), bits);
    }
    return sum / jitter;
  };
  Tensors made{std::sqrt(2.0 + step), {{kSpare, {}}}, {{"blocks.0.mean", {0.25, 0.5}}}};
  for (const std::string& name : {kFirst, kSecond, kScalar, kKeyBias, kHead}) {
    made.gradients[name].resize(name == kScalar ? 1 : 8);
    for (double& value : made.gradients[name]) value = element(name == kKeyBias);
  }
  return made;
}

Snapshot snapshot(Role role, const std::string& name, std::vector<double> values, bool wide) {
  std::vector<float> narrow(values.begin(), values.end());
  int64_t size = std::ssize(values);
  DLTensor tensor{narrow.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size};
  if (wide) {
    tensor.data = values.data();
    tensor.dtype.bits = 64;
  }
  return snapshot_of(role, name, values.empty() ? nullptr : &tensor);
}

/// One block's forward, or `again` its recomputation.
void run_block(const Trial& trial, int block, bool is_recompute, StepRecord& step) {
  const int module = 2 + 2 * block;
  const int span = trial.checkpointing ? static_cast<int>(step.spans.size()) : -1;
  const int first = static_cast<int>(step.ops.size());
  step.calls.push_back({module, span, is_recompute});
  step.calls.push_back({module + 1, span, is_recompute});
  if (trial.tracing != Tracing::off) {
    const Value result{.fingerprint = 7, .type = significand(trial) == 8 ? "bfloat16" : "float32"};
    step.ops.push_back({.name = "linear",
                        .outputs = {result},
                        .module = module + 1,
                        .span = span,
                        .backward = is_recompute});
  }
  if (!trial.checkpointing) return;
  step.spans.push_back(
      {block, is_recompute, false, -1, first, static_cast<int>(step.ops.size()), 7});
  if (is_recompute) return;
  const bool reentrant = traits(trial.mode.checkpoint).reentrant;
  step.regions.push_back({.kind = reentrant ? RegionKind::reentrant : RegionKind::non_reentrant,
                          .bypassed = trial.bypasses(block),
                          .any_input_requires_grad = true,
                          .module = module,
                          .span = span,
                          .recomputed = true,
                          .made_bytes = kActivations,
                          .output_bytes = 1000});
}

StepRecord record_step(const Trial& trial, const Tensors& made) {
  StepRecord step{.complete = true, .calls = {{0}}, .passes = {{.end_region = 2}}};
  step.passes.back().held = trial.checkpointing ? kActivations / 2 : 5 * kActivations / 2;
  for (const int block : {0, 1}) run_block(trial, block, false, step);
  step.calls.push_back({6});
  for (const int block : {1, 0}) {
    if (trial.checkpointing) run_block(trial, block, true, step);
  }
  step.tensors.push_back(snapshot(Role::loss, "loss", {made.loss}, trial.float64));
  for (const auto& [name, values] : made.gradients) {
    step.tensors.push_back(snapshot(Role::gradient, name, values, trial.float64));
  }
  for (const auto& [name, values] : made.buffers) {
    step.tensors.push_back(snapshot(Role::buffer, name, values, trial.float64));
  }
  return step;
}

}  // namespace

Run FakeRunner::run(const Trial& trial) {
  trials.push_back(trial);
  Observation seen{.modules = {{"", "Net"},
                               {"blocks", "ModuleList", ModuleKind::list},
                               {"blocks.0", "Block"},
                               {"blocks.0.fc", "Linear", ModuleKind::linear},
                               {"blocks.1", "Block"},
                               {"blocks.1.fc", "Linear", ModuleKind::linear},
                               {"head", "Linear", ModuleKind::head},
                               {"spare", "Linear", ModuleKind::linear}}};
  for (const std::string& name : {kFirst, kKeyBias, kSecond, kScalar, kHead, kSpare}) {
    seen.parameters.push_back({name, name == kScalar ? 1 : 8, trial.float64 ? 53 : 24});
  }
  for (int step = 0; step < trial.steps; ++step) {
    Tensors made = compute(*this, trial, step);
    values(trial, step, made);
    seen.steps.push_back(record_step(trial, made));
  }
  record(trial, seen);
  if (seen.failure) seen.steps.clear();
  const size_t ranks = trial.mode.parallel == Parallel::none ? 1 : 2;
  return {std::vector(ranks, seen), seen.failure};
}

CaseResult FakeRunner::check(const Mode& mode) {
  return Checker(*this, [](auto&, auto&, auto&) {}).check(mode);
}

void multiply(std::vector<double>& values, double factor) {
  for (double& value : values) value *= factor;
}

std::vector<Kind> kinds(const CaseResult& result) {
  std::vector<Kind> all(result.findings.size());
  std::ranges::transform(result.findings, all.begin(), &Finding::kind);
  return all;
}

}  // namespace gradparity
