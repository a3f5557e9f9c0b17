#include "port/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>

#include "diagnosis/diagnose.h"
#include "port/inputs.h"
#include "port/verdict.h"
#include "reports/text.h"

namespace gradparity::port {
namespace {

void check_rules_used(const Evaluation& survey, std::span<const Snapshot> outputs,
                      const Renames& rename) {
  std::vector<std::string> names = survey.arguments;
  for (const Snapshot& weight : survey.weights) names.push_back(weight.name);
  for (const auto& [alias, first] : survey.tied) names.push_back(alias);
  for (const ModuleInfo& module : survey.modules) names.push_back(module.path);
  for (const Input& input : survey.batches.at(0))
    names.append_range(std::array{input.values.name, input.argument});
  for (const Snapshot& output : outputs) names.push_back(output.name);
  if (const auto unused = rename.unused(names); !unused.empty()) {
    throw UsageError{
        fmt::format("--rename '{}' changes none of the port's names: FROM is the port's name, and "
                    "TO the reference's",
                    unused.front())};
  }
}

/// The first batch in eval mode. Then the second in training mode, and each but the first in eval
/// mode, which shows what that step did to running statistics.
std::vector<GivenStep> steps_of(const std::vector<std::vector<Input>>& batches) {
  std::vector<GivenStep> steps;
  for (const auto& [index, inputs] : std::views::enumerate(batches)) {
    if (index == 1) steps.push_back({1, true, inputs});
    steps.push_back({static_cast<int>(index), false, inputs});
  }
  return steps;
}

/// The largest relative error of the outputs that both sides have.
double output_error(std::span<const Snapshot> port, std::span<const Snapshot> reference,
                    const Renames& rename) {
  double largest = 0;
  for (const Pair& pair : pair_outputs(port, reference, rename)) {
    Snapshot own = *named(port, pair.port);
    const Snapshot& other = *named(reference, pair.reference);
    if (elements(own) == elements(other)) own.shape = other.shape;
    const Delta delta = relate({Role::state}, &other, &own);
    const bool has_size = delta.relation == Relation::differs || delta.relation == Relation::equal;
    largest = std::max(largest, has_size ? delta.relative() : 1);
  }
  return largest;
}

/// Finds out how the sides can be run alike.
class Preparation {
 public:
  Preparation(Sides& sides, const Renames& rename, CaseResult& result)
      : sides_(sides), rename_(rename), result_(result) {}

  /// False if `result` already says why they cannot be compared.
  bool run(bool loaded) {
    if (sides_.convert) converted_ = converted_weights();
    Reading reading;
    refuse(apply(reading));
    if (loaded && !sides_.convert) note_loaded();
    move_shared_weights();
    if (!reading.questions.empty()) reading = answered(reading);
    refuse(apply(reading));
    result_.findings = sides_.weights.tie_errors;
    add_new(result_.notes, notes_);
    return prepare_steps();
  }

 private:
  Evaluation converted_weights() const {
    Evaluation converted = sides_.convert(sides_.conversion(false));
    if (!converted.failure) return converted;
    const Site& site = converted.failure->site;
    throw UsageError{
        fmt::format("--convert fails: {}{}", converted.failure->message,
                    site.file.empty() ? "" : fmt::format(" (at {}:{})", site.file, site.line))};
  }

  /// New weights hide faults: a scale of one may be left out, and a gate of zero lets nothing by.
  void move_shared_weights() {
    for (auto&& [seed, weight] : std::views::enumerate(sides_.reference_survey.weights)) {
      if (weight.role == Role::weight && weight.floating() &&
          !std::ranges::contains(sides_.weights.reference_only, weight.name))
        weight = moved(weight, seed);
    }
  }

  /// Tries each way on the first batch.
  Reading answered(const Reading& open) {
    std::vector<std::string> obstacles;
    const Evaluation first = forward(false, 1);
    const auto error = [&](Reading& reading) {
      if (first.failure || !apply(reading).empty()) return HUGE_VAL;
      const Evaluation own = forward(true, 1);
      return own.failure ? HUGE_VAL : output_error(own.steps.at(0), first.steps.at(0), rename_);
    };
    Reading best = best_reading(open, error, obstacles);
    refuse(obstacles);
    return best;
  }

  void refuse(std::vector<std::string> obstacles) const {
    if (obstacles.empty()) return;
    check_rules_used(sides_.port_survey, {}, rename_);
    if (!sides_.convert) {
      obstacles.emplace_back(
          "--rename FROM=TO pairs names, and --convert FILE.py:function takes weights that are "
          "fused, split or rescaled");
    }
    throw Obstacles(std::move(obstacles));
  }

  /// Pairs the weights and the inputs in this way. Gives the obstacles.
  std::vector<std::string> apply(Reading& reading) {
    const Evaluation& port = sides_.port_survey;
    const Evaluation& reference = sides_.reference_survey;
    sides_.weights = sides_.convert ? pair_converted(port, reference, converted_)
                                    : pair_weights(port, reference, rename_, reading);
    const InputPairing inputs = pair_inputs(port, reference, rename_, reading);
    sides_.inputs = inputs.pairs;
    takes_labels_ = inputs.has_labels;
    sides_.port_steps = steps_of(inputs.port_batches);
    sides_.reference_steps = steps_of(inputs.reference_batches);
    notes_ = sides_.weights.notes;
    notes_.append_range(inputs.notes);
    std::vector<std::string> obstacles = sides_.weights.obstacles;
    obstacles.append_range(inputs.obstacles);
    return obstacles;
  }

  /// So many steps, with no backward for as long as they have no seeds.
  [[nodiscard]] Evaluation forward(bool of_port, size_t steps, int seed = 0) const {
    return PortRunner(sides_).evaluate({.runs_port = of_port, .steps = static_cast<int>(steps)},
                                       seed);
  }

  bool failed(const Evaluation& run, bool of_port) {
    if (run.failure) report_failure(*run.failure, run.printed, of_port, result_);
    return run.failure.has_value();
  }

  /// Notes whether the port's loader gave it the reference's weights, before they are overwritten.
  void note_loaded() {
    std::vector<std::string> differing;
    for (const Pair& pair : sides_.weights.copied) {
      const Snapshot& other = *named(sides_.reference_survey.weights, pair.reference);
      if (named(sides_.port_survey.weights, pair.port)->fingerprint !=
          (pair.transposed ? transposed(other) : other).fingerprint)
        differing.push_back(pair.port);
    }
    result_.notes.push_back(differing.empty()
                                ? "the port had loaded the same weights by itself"
                                : "the port had loaded other values for " + some_of(differing));
  }

  void drop_steps(const auto& unwanted, const std::string& note) {
    std::erase_if(sides_.port_steps, unwanted);
    std::erase_if(sides_.reference_steps, unwanted);
    result_.notes.push_back(note);
  }

  /// Leaves out the steps that the reference cannot take, and gives its outputs in the others.
  Evaluation reference_outputs() {
    for (;;) {
      const std::vector<GivenStep>& steps = sides_.reference_steps;
      Evaluation run = forward(false, steps.size());
      if (!run.failure || run.failure->kind != FailureKind::raised || run.failure->step < 1)
        return run;
      const int batch = steps.at(run.failure->step).batch;
      if (steps[run.failure->step].training) {
        drop_steps(std::mem_fn(&GivenStep::training),
                   "training mode is not compared, since the reference fails in it: " +
                       run.failure->message);
      } else {
        drop_steps([&](const GivenStep& step) { return step.batch == batch; },
                   fmt::format("batch {} is left out, since the reference fails on it: {}",
                               batch + 1, run.failure->message));
      }
    }
  }

  /// Whether the side's outputs in training mode change with the seed, although dropout is off.
  [[nodiscard]] bool is_random_in_training(bool of_port, const Evaluation& first) const {
    if (sides_.port_steps.size() < 2 || !sides_.port_steps[1].training) return false;
    const Evaluation second = forward(of_port, 2, 1);
    return !second.failure && !std::ranges::equal(first.steps.at(1), second.steps.at(1), {},
                                                  &Snapshot::fingerprint, &Snapshot::fingerprint);
  }

  bool prepare_steps() {
    Evaluation theirs = reference_outputs();
    if (failed(theirs, false)) return false;
    const Evaluation ours = forward(true, sides_.port_steps.size());
    if (failed(ours, true)) return false;
    check_rules_used(sides_.port_survey, ours.steps.at(0), rename_);
    if (!pair_first_outputs(ours.steps.at(0), theirs.steps.at(0))) return false;
    const bool in_reference = is_random_in_training(false, theirs);
    const bool is_random = in_reference || is_random_in_training(true, ours);
    for (const auto& [own, other, outputs, own_outputs] :
         std::views::zip(sides_.port_steps, sides_.reference_steps, theirs.steps, ours.steps))
      set_seeds(own_outputs, outputs, own, other);
    if (is_random) {
      drop_steps(
          std::mem_fn(&GivenStep::training),
          fmt::format(
              "training mode is not compared, since the {} is random in it even with dropout off",
              in_reference ? "reference" : "port"));
    }
    return true;
  }

  bool pair_first_outputs(std::span<const Snapshot> ours, std::span<const Snapshot> theirs) {
    sides_.outputs = pair_outputs(ours, theirs, rename_);
    // If no outputs pair up, report the shapes of the first two.
    std::vector<Pair> checked = sides_.outputs;
    if (checked.empty()) checked.push_back({ours.front().name, theirs.front().name});
    for (const Pair& pair : checked) {
      const Snapshot& own = *named(ours, pair.port);
      const Snapshot& other = *named(theirs, pair.reference);
      if (elements(own) == elements(other)) continue;
      result_.findings.push_back(
          {.kind = Kind::wrong_loss, .message = describe_shape(own, other), .tensors = {own.name}});
      return false;
    }
    std::vector<std::string> left_out;
    for (const Snapshot& output : theirs) {
      if (!std::ranges::contains(sides_.outputs, output.name, &Pair::reference))
        left_out.push_back(output.name);
    }
    if (takes_labels_ && std::ranges::contains(left_out, "loss")) {
      result_.status = Status::inconclusive;
      result_.reason = "the port takes the labels, and returns no tensor that could be its loss";
      return false;
    }
    if (!left_out.empty()) result_.notes.push_back("only the reference gives " + some_of(left_out));
    for (const Snapshot& output : ours) {
      if (!std::ranges::contains(sides_.outputs, output.name, &Pair::port))
        result_.notes.push_back(
            fmt::format("the port's output `{}` is like none of the reference's", output.name));
    }
    return true;
  }

  /// A loss starts the backward if both sides have one. Otherwise every output does, with random
  /// weights, since a norm or a softmax would cancel equal ones.
  void set_seeds(std::span<const Snapshot> ours, std::span<const Snapshot> theirs, GivenStep& port,
                 GivenStep& reference) {
    std::vector<Pair> outputs = sides_.outputs;
    if (const auto loss = std::ranges::find(outputs, "loss", &Pair::reference);
        loss != outputs.end())
      outputs = {Pair(*loss)};
    for (const Pair& output : outputs) {
      const Snapshot* own = named(ours, output.port);
      const Snapshot* other = named(theirs, output.reference);
      if (own == nullptr || other == nullptr || elements(*own) != elements(*other)) continue;
      int64_t size = elements(*other);
      std::normal_distribution<float> normal(
          0, 1 / std::sqrt(static_cast<float>(std::max<int64_t>(size, 1))));
      std::vector<float> values(size, 1);
      if (size > 1) std::ranges::generate(values, [&] { return normal(random_); });
      const DLTensor view{values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, 0};
      reference.output_gradients.push_back(stored(Role::gradient, output.reference, view));
      port.output_gradients.emplace_back(reference.output_gradients.back()).name = output.port;
    }
  }

  Sides& sides_;
  const Renames& rename_;
  CaseResult& result_;
  Evaluation converted_;
  std::vector<std::string> notes_;
  bool takes_labels_ = false;
  std::mt19937 random_{0};
};

}  // namespace

Obstacles::Obstacles(std::vector<std::string> all)
    : UsageError(join(all, "; ")), lines(std::move(all)) {}

ModelResult compare_port(Sides sides, const Renames& rename, bool loaded) {
  ModelResult model{.config = sides.reference_survey.config};
  CaseResult& result = model.cases.emplace_back();
  if (!sides.reference_survey.failure) sides.port_survey = sides.port({.task = Task::survey});
  for (const Evaluation* survey : {&sides.reference_survey, &sides.port_survey}) {
    if (!survey->failure) continue;
    result.output = survey->printed + survey->failure->traceback;
    result.reason =
        fmt::format("the {} cannot be built: {}",
                    survey == &sides.port_survey ? "port" : "reference", survey->failure->message);
    return model;
  }
  model.model_class = sides.port_survey.modules.at(0).type;
  for (const ParameterInfo& parameter : sides.port_survey.parameters)
    model.parameters += parameter.elements;
  if (Preparation(sides, rename, result).run(loaded)) judge(sides, result);
  for (Finding& finding : result.findings) {
    finding.cause = Cause::port_differs;
    finding.source = source_line(finding.file, finding.line);
    result.status = Status::fail;
  }
  return model;
}

}  // namespace gradparity::port
