#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "recording/observation.h"

// What `gradparity port` asks of a host, and what the host records. Every tensor here is int64, or
// else float64 in a float64 run and float32 in any other, whatever its dtype in the model.

namespace gradparity::port {

struct Input {
  Snapshot values;   ///< Named by its path in the batch.
  std::string type;  ///< Its dtype in the model, such as "bool".
  bool requires_grad = false;
  std::string argument;   ///< The parameter of `forward` that takes it, if that is known.
  bool required = false;  ///< That parameter has no default.

  void serialize(auto& archive) { archive(values, type, requires_grad, argument, required); }
};

/// One forward, and its backward.
struct GivenStep {
  int batch = 0;              ///< The subject's own batch that supplies whatever is no tensor.
  bool training = false;      ///< In training mode with dropout off, and not in eval mode.
  std::vector<Input> inputs;  ///< The batch's other tensors are left out.
  std::vector<Snapshot> output_gradients;  ///< The backward's seeds. If empty, none runs.

  void serialize(auto& archive) { archive(batch, training, inputs, output_gradients); }
};

/// `config` records the config alone, and `survey` all that the subject is made of. For `convert`
/// the subject is a function from one state dict to another.
enum class Task { config, survey, run, convert };

}  // namespace gradparity::port

template <>
struct gradparity::Names<gradparity::port::Task> {
  static constexpr std::string_view what = "task";
  static constexpr std::array values{"config", "survey", "run", "convert"};
};

namespace gradparity::port {

/// One evaluation of a subject that has just been built, with no checkpointing.
struct Given {
  Task task = Task::run;
  bool float64 = false;
  int threads = 1;                          ///< Set by the worker.
  std::vector<Snapshot> weights;            ///< Parameters and buffers to overwrite, or to convert.
  std::map<std::string, std::string> tied;  ///< For `convert`, as in Evaluation.
  /// For `convert`, a step's `output_gradients` are those of the converted weights.
  std::vector<GivenStep> steps;
  int seed = 0;              ///< Added to the run's own.
  double loss_scale = 1;     ///< The seeds are multiplied by it, and the gradients divided.
  double weight_jitter = 0;  ///< These two are as in Trial.
  int weight_jitter_seed = 0;
  bool traces = false;  ///< Record the operators of the last step.

  void serialize(auto& archive) {
    archive(task, float64, weights, tied, steps, seed, loss_scale, weight_jitter,
            weight_jitter_seed, traces);
  }
};

/// A summary of a tensor's unmasked values that no transpose, reshape or permutation changes.
struct Moments {
  int64_t elements = 0;
  /// The root mean square, the mean, the mean magnitude, and the mean cube over the mean square.
  std::array<double, 4> values{};

  void serialize(auto& archive) { archive(elements, values[0], values[1], values[2], values[3]); }
};

/// For float32 or float64 on the CPU.
Moments moments_of(const DLTensor& tensor);

/// One result of an outermost operator. The first floating argument of a module's call is recorded
/// as well, with no name, so that its gradient is that call's share alone.
struct TracedValue {
  std::string name;
  std::string module;
  Site site;
  std::vector<int> inputs;           ///< The earlier values that it was made from.
  std::vector<std::string> weights;  ///< The parameters that it was made from directly.
  bool reads_batch = false;
  bool requires_grad = false;
  std::optional<Moments> moments;  ///< Of a floating value, outside a survey.
  std::optional<Moments> gradient;

  void serialize(auto& archive) {
    archive(name, module, site, inputs, weights, reads_batch, requires_grad, moments, gradient);
  }
};

struct Evaluation {
  // From a survey.
  std::string config;  ///< The text of its config.json, if it has one.
  std::string model_type;
  std::vector<ModuleInfo> modules;
  std::vector<ParameterInfo> parameters;
  /// Parameters, and the buffers that a saved model would hold. From `convert` with no steps too.
  std::vector<Snapshot> weights;
  std::map<std::string, std::string> tied;  ///< From each further name of a weight to its first.
  std::vector<std::vector<Input>> batches;
  std::vector<std::string> arguments;  ///< The names that `forward` takes, if they are known.

  /// From `convert`: for each converted tensor, those that it is a function of.
  std::map<std::string, std::vector<std::string>> sources;

  /// From a run, and from `convert`. The outputs have Role::state, and a loss is named "loss". Each
  /// parameter has a gradient, and so has "input NAME" if it requires one.
  std::vector<std::vector<Snapshot>> steps;

  /// From a run that traces, and from a survey, which runs its own first batch if it can.
  std::vector<TracedValue> trace;
  std::map<std::string, int> traced_outputs;

  std::optional<Failure> failure;
  std::string printed;

  void serialize(auto& archive) {
    archive(config, model_type, modules, parameters, weights, tied, batches, arguments, sources,
            steps, trace, traced_outputs, failure);
  }
};

/// Calls `visit` with each snapshot of either, for those that lie in the spill file.
void each_snapshot(Given& given, void (*visit)(Snapshot&));
void each_snapshot(Evaluation& seen, void (*visit)(Snapshot&));

}  // namespace gradparity::port
