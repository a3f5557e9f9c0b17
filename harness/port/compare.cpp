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

/// True, with `result` filled in, if the evaluation failed. A failure is a finding if the
/// reference ran on the same batch, and otherwise the reason for an error.
bool failed(const Evaluation& run, const char* side, bool reference_ran, CaseResult& result) {
  if (!run.failure) return false;
  const Failure& failure = *run.failure;
  result.output = run.printed + failure.traceback;
  if (reference_ran) {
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

void check_rules_used(const Evaluation& survey, const Evaluation& forward, const Renames& rename) {
  std::vector<std::string> names;
  for (const Snapshot& weight : survey.weights) names.push_back(weight.name);
  for (const auto& [alias, first] : survey.tied) names.push_back(alias);
  for (const ModuleInfo& module : survey.modules) names.push_back(module.path);
  for (const Input& input : survey.inputs) names.push_back(input.values.name);
  for (const Snapshot& output : forward.outputs) names.push_back(output.name);
  if (const auto unused = rename.unused(names); !unused.empty()) {
    throw UsageError{
        fmt::format("--rename '{}' changes none of the port's names: FROM is the port's name, and "
                    "TO the reference's",
                    unused.front())};
  }
}

/// A loss starts the backward if both sides have one. Otherwise every output does, with random
/// weights, since a norm or a softmax would cancel equal ones.
void set_output_gradients(std::vector<Pair> outputs, const Evaluation& forward, Given& port,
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
    result_.findings = pairing_.shape_errors;
    result_.findings.insert(result_.findings.end(), pairing_.tie_errors.begin(),
                            pairing_.tie_errors.end());
    result_.notes = pairing_.notes;
    if (loaded) check_loaded(survey, original);
    // Stop if some weights cannot be copied, since every output and gradient would then differ.
    if (!pairing_.shape_errors.empty() ||
        (!pairing_.port_only.empty() && !pairing_.reference_only.empty())) {
      return report_unpaired(nullptr);
    }
    share_weights_and_inputs(survey, std::move(original));
    const std::optional<std::vector<Pair>> outputs = prepare_outputs(survey);
    if (!outputs) return report_unpaired(nullptr);
    const std::vector<std::string> blocks = repeated_blocks({survey.modules, survey.parameters});
    survey = {};

    const Evidence evidence(std::move(port_), std::move(reference_), *outputs, pairing_.compared);
    if (failed(evidence.reference, "reference", false, result_) ||
        failed(evidence.port, "port", true, result_)) {
      return report_unpaired(nullptr);
    }
    report_unpaired(&evidence);
    add_new(result_.notes, evidence.notes);
    result_.output = evidence.reference.printed + evidence.port.printed;
    judge(evidence, rename_, blocks, result_);
  }

 private:
  void report_unpaired(const Evidence* evidence) {
    list_one_sided(pairing_.port_only, true, evidence ? &evidence->port : nullptr,
                   pairing_.reference_only, result_);
    list_one_sided(pairing_.reference_only, false, evidence ? &evidence->reference : nullptr,
                   pairing_.port_only, result_);
  }

  /// Notes whether the port's loader gave it the reference's weights, before they are overwritten.
  void check_loaded(const Evaluation& survey, const Evaluation& original) {
    std::vector<std::string> differing;
    for (const Pair& pair : pairing_.copied) {
      if (named(survey.weights, pair.port)->bytes != named(original.weights, pair.reference)->bytes)
        differing.push_back(pair.port);
    }
    result_.notes.push_back(differing.empty()
                                ? "the port had loaded the same weights by itself"
                                : "the port had loaded other values for " + some_of(differing));
  }

  void share_weights_and_inputs(const Evaluation& survey, Evaluation original) {
    for (const Pair& pair : pairing_.copied) {
      port_.given.weights.emplace_back(*named(original.weights, pair.reference)).name = pair.port;
    }
    for (const Pair& pair : pair_inputs(survey, original, rename_)) {
      const Input& input = *std::ranges::find(original.inputs, pair.reference,
                                              [](auto& item) { return item.values.name; });
      port_.given.inputs.emplace_back(input).values.name = pair.port;
      if (input.requires_grad)
        pairing_.compared.push_back({"input " + pair.port, "input " + pair.reference});
    }
    // The reference also gets these weights and inputs, since each build of it may differ.
    reference_.given.weights = std::move(original.weights);
    reference_.given.inputs = std::move(original.inputs);
  }

  /// Runs both forwards, pairs their outputs and sets the gradients that start the backward.
  /// Returns nothing if a forward fails or the outputs cannot be compared.
  std::optional<std::vector<Pair>> prepare_outputs(const Evaluation& survey) {
    const Evaluation theirs = reference_.side(reference_.given);
    if (failed(theirs, "reference", false, result_)) return {};
    const Evaluation ours = port_.side(port_.given);
    if (failed(ours, "port", true, result_)) return {};
    check_rules_used(survey, ours, rename_);
    const std::vector<Pair> outputs = pair_outputs(ours, theirs, rename_);
    // If no outputs pair up, report the shapes of the first two.
    std::vector<Pair> checked = outputs;
    if (checked.empty()) checked.push_back({ours.outputs.at(0).name, theirs.outputs.at(0).name});
    for (const Pair& pair : checked) {
      const Snapshot& own = *named(ours.outputs, pair.port);
      const Snapshot& other = *named(theirs.outputs, pair.reference);
      if (elements(own) == elements(other)) continue;
      result_.findings.push_back(
          {.kind = Kind::wrong_loss, .message = describe_shape(own, other), .tensors = {own.name}});
      return {};
    }
    std::vector<std::string> left_out;
    for (const Snapshot& output : theirs.outputs) {
      if (std::ranges::count(outputs, output.name, &Pair::reference) == 0)
        left_out.push_back(output.name);
    }
    if (!left_out.empty()) result_.notes.push_back("only the reference gives " + some_of(left_out));
    set_output_gradients(outputs, theirs, port_.given, reference_.given);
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
  for (const ParameterInfo& parameter : survey.parameters) model.parameters += parameter.elements;
  Comparison(port, reference, rename, result).run(std::move(survey), std::move(original), loaded);
  for (Finding& finding : result.findings) {
    finding.cause = Cause::port_differs;
    result.status = Status::fail;
  }
  return model;
}

}  // namespace gradparity::port
