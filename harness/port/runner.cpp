#include "port/runner.h"

#include <algorithm>
#include <ranges>

namespace gradparity::port {
namespace {

bool is_gradient_of_weight(const Snapshot& tensor) {
  return tensor.role == Role::gradient && !tensor.name.starts_with("input ");
}

}  // namespace

Given Sides::conversion(bool float64) const {
  return {.task = Task::convert,
          .float64 = float64,
          .weights = reference_survey.weights,
          .tied = reference_survey.tied};
}

const Evaluation& PortRunner::port_weights(bool float64) {
  // A conversion may scale the weights, which rounds them.
  const auto [entry, is_new] = port_weights_.try_emplace(float64 && sides_.convert);
  Evaluation& own = entry->second;
  if (!is_new) return own;
  const Evaluation converted =
      sides_.convert ? sides_.convert(sides_.conversion(float64)) : Evaluation{};
  own.failure = converted.failure;
  if (own.failure) return own;
  for (const Pair& pair : sides_.weights.copied) {
    const Snapshot& source =
        *named((sides_.convert ? converted : sides_.reference_survey).weights, pair.reference);
    own.weights.emplace_back(pair.transposed ? transposed(source) : source).name = pair.port;
  }
  return own;
}

Evaluation PortRunner::evaluate(const Trial& trial, int seed) {
  const Evaluation& source =
      trial.runs_port ? port_weights(trial.float64) : sides_.reference_survey;
  if (source.failure) return source;
  // The reference is given its weights too, since each build of it may differ.
  Given given{.float64 = trial.float64,
              .weights = source.weights,
              .steps = trial.runs_port ? sides_.port_steps : sides_.reference_steps,
              .seed = seed,
              .loss_scale = trial.jitter_factor(),
              .weight_jitter = trial.weight_jitter,
              .weight_jitter_seed = trial.weight_jitter_seed,
              .traces = trial.tracing != Tracing::off};
  given.steps.resize(trial.steps);
  return (trial.runs_port ? sides_.port : sides_.reference)(given);
}

/// By the chain rule, they become the gradients of the reference's weights.
void PortRunner::convert_gradients(bool float64, Evaluation& seen) const {
  Given given = sides_.conversion(float64);
  for (std::vector<Snapshot>& tensors : seen.steps) {
    std::vector<Snapshot>& seeds = given.steps.emplace_back().output_gradients;
    std::erase_if(tensors, [&](const Snapshot& tensor) {
      if (!is_gradient_of_weight(tensor) || !sides_.weights.compared.contains(tensor.name))
        return false;
      if (tensor.present)
        seeds.emplace_back(tensor).name =
            std::ranges::find(sides_.weights.copied, tensor.name, &Pair::port)->reference;
      return true;
    });
  }
  Evaluation carried = sides_.convert(given);
  seen.failure = carried.failure;
  for (auto [tensors, gradients] : std::views::zip(seen.steps, carried.steps)) {
    std::erase_if(gradients, [&](const Snapshot& gradient) {
      return named(sides_.reference_survey.weights, gradient.name)->role != Role::weight;
    });
    tensors.append_range(gradients | std::views::as_rvalue);
  }
}

void PortRunner::rename_gradients(bool of_port, std::vector<Snapshot>& tensors) const {
  const WeightPairing& weights = sides_.weights;
  std::erase_if(tensors, [&](Snapshot& tensor) {
    if (!is_gradient_of_weight(tensor)) return false;
    if (!of_port && std::ranges::contains(weights.reference_only, tensor.name)) {
      tensor.name.insert(0, kReferenceOnly);
      return false;
    }
    if (sides_.convert || (of_port && std::ranges::contains(weights.port_only, tensor.name)))
      return false;
    const auto pair =
        std::ranges::find(weights.copied, tensor.name, of_port ? &Pair::port : &Pair::reference);
    if (pair == weights.copied.end() || !weights.compared.contains(pair->port)) return true;
    if (of_port && pair->transposed) tensor = transposed(tensor);
    tensor.name = pair->port;
    return false;
  });
}

Run PortRunner::run(const Trial& trial) {
  Evaluation seen = evaluate(trial);
  if (trial.runs_port && sides_.convert && !seen.failure) convert_gradients(trial.float64, seen);
  Observation own{.modules = sides_.port_survey.modules,
                  .parameters = sides_.reference_survey.parameters,
                  .failure = seen.failure};
  // Rounding is that of the coarsest dtype on either side.
  for (const ParameterInfo& parameter : sides_.port_survey.parameters) {
    if (parameter.bits > 0 && (own.output_bits == 0 || parameter.bits < own.output_bits))
      own.output_bits = parameter.bits;
  }
  const auto name_on_this_side = trial.runs_port ? &Pair::port : &Pair::reference;
  for (std::vector<Snapshot>& tensors : seen.steps) {
    rename_gradients(trial.runs_port, tensors);
    StepRecord& step = own.steps.emplace_back(StepRecord{.complete = true});
    for (Snapshot& tensor : tensors) {
      if (tensor.role != Role::gradient) {
        const auto pair = std::ranges::find(sides_.outputs, tensor.name, name_on_this_side);
        if (pair == sides_.outputs.end()) continue;
        tensor.name = pair->port;
        // Any other output may hold infinities on purpose, as masked logits do and as state may.
        if (pair->reference == "loss") tensor.role = Role::loss;
      } else if (!is_gradient_of_weight(tensor)) {
        const std::string input = tensor.name.substr(tensor.name.find(' ') + 1);
        tensor.name = "input " + std::ranges::find(sides_.inputs, input, name_on_this_side)->port;
      }
      tensor.shape = {elements(tensor)};
      step.tensors.push_back(std::move(tensor));
    }
  }
  return {{std::move(own)}, seen.failure, seen.printed};
}

}  // namespace gradparity::port
