#include "port/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "judging/structure.h"
#include "port/verdict.h"
#include "recording/recorder.h"
#include "reports/text.h"

namespace gradparity::port {
namespace {

/// True, with `result` filled in, if the evaluation failed. `ran` says that the reference did not.
bool failed(const Evaluation& seen, const char* side, bool ran, CaseResult& result) {
  if (!seen.failure) return false;
  const Failure& failure = *seen.failure;
  result.output = seen.printed + failure.traceback;
  if (ran) {
    result.findings.push_back(
        {.kind = Kind::crash,
         .message = "only the port fails on the reference's weights and batch: " + failure.message,
         .file = failure.site.file,
         .line = failure.site.line});
  } else {
    result.reason = fmt::format("the {} cannot run: {}", side, failure.message);
  }
  return true;
}

void refuse_idle_rules(const Evaluation& survey, const Evaluation& forward, const Renames& rename) {
  std::vector<std::string> names;
  for (const Snapshot& one : survey.weights) names.push_back(one.name);
  for (const auto& [alias, first] : survey.tied) names.push_back(alias);
  for (const ModuleInfo& one : survey.modules) names.push_back(one.path);
  for (const Input& one : survey.inputs) names.push_back(one.values.name);
  for (const Snapshot& one : forward.outputs) names.push_back(one.name);
  if (const auto idle = rename.idle(names); !idle.empty()) {
    throw UsageError{
        fmt::format("--rename '{}' changes none of the port's names: FROM is the port's name, and "
                    "TO the reference's",
                    idle.front())};
  }
}

/// A loss starts the backward if both sides have one. Otherwise every output does, with random
/// weights, since a norm or a softmax would cancel equal ones.
void seed_backward(std::vector<Pair> outputs, const Evaluation& forward, Given& port,
                   Given& reference) {
  const auto loss = std::ranges::find(outputs, "loss", &Pair::reference);
  if (loss != outputs.end()) outputs = {Pair(*loss)};
  std::mt19937 random(0);
  for (const Pair& output : outputs) {
    int64_t size = elements(*named(forward.outputs, output.reference));
    std::normal_distribution<float> normal(
        0, 1 / std::sqrt(static_cast<float>(std::max<int64_t>(size, 1))));
    std::vector<float> values(size, 1);
    if (size > 1) std::ranges::generate(values, [&] { return normal(random); });
    const DLTensor view{values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0};
    port.output_gradients.push_back(snapshot_of(Role::gradient, output.port, &view));
    reference.output_gradients.push_back(snapshot_of(Role::gradient, output.reference, &view));
  }
}

class Comparison {
 public:
  Comparison(const Side& port, const Side& reference, const Renames& rename, CaseResult& result)
      : port_{port}, reference_{reference}, rename_(rename), result_(result) {}

  void run(Evaluation survey, Evaluation original, bool loaded) {
    pairing_ = pair_weights(survey, original, rename_);
    result_.findings = pairing_.misshapen;
    result_.findings.insert(result_.findings.end(), pairing_.mistied.begin(),
                            pairing_.mistied.end());
    result_.notes = pairing_.notes;
    if (loaded) check_loaded(survey, original);
    // With weights of its own, the port would differ everywhere.
    if (!pairing_.misshapen.empty() ||
        (!pairing_.port_only.empty() && !pairing_.reference_only.empty())) {
      return list_both(nullptr);
    }
    hand_over(survey, std::move(original));
    const std::optional<std::vector<Pair>> outputs = settle_outputs(survey);
    if (!outputs) return list_both(nullptr);
    const std::vector<std::string> blocks = repeated_blocks({survey.modules, survey.parameters});
    survey = {};

    const Evidence evidence(std::move(port_), std::move(reference_), *outputs, pairing_.compared);
    if (failed(evidence.reference, "reference", false, result_) ||
        failed(evidence.port, "port", true, result_)) {
      return list_both(nullptr);
    }
    list_both(&evidence);
    add_new(result_.notes, evidence.notes);
    result_.output = evidence.reference.printed + evidence.port.printed;
    judge(evidence, rename_, blocks, result_);
  }

 private:
  void list_both(const Evidence* evidence) {
    list_one_sided(pairing_.port_only, true, evidence ? &evidence->port : nullptr,
                   pairing_.reference_only, result_);
    list_one_sided(pairing_.reference_only, false, evidence ? &evidence->reference : nullptr,
                   pairing_.port_only, result_);
  }

  /// Overwriting them would hide a fault of the port's own loader.
  void check_loaded(const Evaluation& survey, const Evaluation& original) {
    std::vector<std::string> unlike;
    for (const Pair& one : pairing_.copied) {
      if (named(survey.weights, one.port)->bytes != named(original.weights, one.reference)->bytes)
        unlike.push_back(one.port);
    }
    result_.notes.push_back(unlike.empty()
                                ? "the port had loaded the same weights by itself"
                                : "the port had loaded other values for " + some_of(unlike));
  }

  void hand_over(const Evaluation& survey, Evaluation original) {
    for (const Pair& one : pairing_.copied) {
      port_.given.weights.emplace_back(*named(original.weights, one.reference)).name = one.port;
    }
    for (const Pair& one : pair_inputs(survey, original, rename_)) {
      const Input& input = *std::ranges::find(original.inputs, one.reference,
                                              [](auto& each) { return each.values.name; });
      port_.given.inputs.emplace_back(input).values.name = one.port;
      if (input.requires_grad)
        pairing_.compared.push_back({"input " + one.port, "input " + one.reference});
    }
    // The reference gets its own back, in case that it is built differently each time.
    reference_.given.weights = std::move(original.weights);
    reference_.given.inputs = std::move(original.inputs);
  }

  /// Runs both forwards to learn what they give. Nothing if there is nothing to compare.
  std::optional<std::vector<Pair>> settle_outputs(const Evaluation& survey) {
    const Evaluation theirs = reference_.side(reference_.given);
    if (failed(theirs, "reference", false, result_)) return {};
    const Evaluation ours = port_.side(port_.given);
    if (failed(ours, "port", true, result_)) return {};
    refuse_idle_rules(survey, ours, rename_);
    const std::vector<Pair> outputs = pair_outputs(ours, theirs, rename_);
    for (const Pair& one :
         outputs.empty() ? std::vector<Pair>{{ours.outputs.at(0).name, theirs.outputs.at(0).name}}
                         : outputs) {
      const Snapshot& own = *named(ours.outputs, one.port);
      const Snapshot& other = *named(theirs.outputs, one.reference);
      if (elements(own) == elements(other)) continue;
      result_.findings.push_back(
          {.kind = Kind::wrong_loss, .message = describe_shape(own, other), .tensors = {own.name}});
      return {};
    }
    std::vector<std::string> left_out;
    for (const Snapshot& one : theirs.outputs) {
      if (std::ranges::count(outputs, one.name, &Pair::reference) == 0)
        left_out.push_back(one.name);
    }
    if (!left_out.empty()) result_.notes.push_back("only the reference gives " + some_of(left_out));
    seed_backward(outputs, theirs, port_.given, reference_.given);
    return outputs;
  }

  Prepared port_, reference_;
  const Renames& rename_;
  CaseResult& result_;
  WeightPairing pairing_;
};

}  // namespace

ModelResult compare_port(const Side& port, const Side& reference, Evaluation original,
                         const Renames& rename, bool loaded) {
  ModelResult model;
  CaseResult& result = model.cases.emplace_back();
  if (failed(original, "reference", false, result)) return model;
  Evaluation survey = port({.survey = true});
  if (failed(survey, "port", false, result)) return model;
  model.model_class = survey.modules.at(0).type;
  for (const ParameterInfo& one : survey.parameters) model.parameters += one.elements;
  Comparison(port, reference, rename, result).run(std::move(survey), std::move(original), loaded);
  for (Finding& finding : result.findings) {
    finding.cause = Cause::port_differs;
    result.status = Status::fail;
  }
  return model;
}

}  // namespace gradparity::port
