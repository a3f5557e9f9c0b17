#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "recording/observation.h"

// What `gradparity port` asks of a host, and what the host records. Every tensor here is float32,
// float64 or int64, whatever its dtype in the model.

namespace gradparity::port {

struct Input {
  Snapshot values;
  std::string type;  ///< Its dtype in the model, such as "bool".
  bool requires_grad = false;

  void serialize(auto& archive) { archive(values, type, requires_grad); }
};

/// One evaluation of a subject that has just been built, in eval mode and with no checkpointing.
struct Given {
  bool survey = false;  ///< Run nothing, and record what the subject is made of.
  bool float64 = false;
  int threads = 1;                ///< Set by the worker.
  std::vector<Snapshot> weights;  ///< Parameters and buffers to overwrite.
  std::vector<Input> inputs;
  std::vector<Snapshot> output_gradients;  ///< The backward's seeds. If empty, none runs.

  void serialize(auto& archive) { archive(survey, float64, weights, inputs, output_gradients); }
};

/// The first floating argument of a call of a module below the root, or its first floating result.
struct Boundary {
  std::string module;
  bool entering = false;
  Snapshot value;
  Snapshot gradient;  ///< For an argument, only what this call gives it.

  void serialize(auto& archive) { archive(module, entering, value, gradient); }
};

struct Evaluation {
  // From a survey.
  std::string config;  ///< The text of its config.json, if it has one.
  std::string model_type;
  std::vector<ModuleInfo> modules;
  std::vector<ParameterInfo> parameters;
  std::vector<Snapshot> weights;  ///< Parameters, and the buffers that a saved model would hold.
  std::map<std::string, std::string> tied;  ///< From each further name of a weight to its first.
  std::vector<Input> inputs;                ///< Its first batch.

  // From a run.
  std::vector<Snapshot> outputs;    ///< A loss is named "loss".
  std::vector<Snapshot> gradients;  ///< Of each parameter, and of "input NAME" if it requires one.
  std::vector<Boundary> boundaries;

  std::optional<Failure> failure;
  std::string printed;

  void serialize(auto& archive) {
    archive(config, model_type, modules, parameters, weights, tied, inputs, outputs, gradients,
            boundaries, failure);
  }
};

}  // namespace gradparity::port
