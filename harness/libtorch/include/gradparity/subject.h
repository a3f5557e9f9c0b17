#pragma once

#include <gradparity/call.h>
#include <gradparity/checkpoint.h>
#include <torch/version.h>

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <vector>

namespace gradparity {
inline namespace libtorch {

using Batch = std::map<std::string, at::Tensor>;

/// What a forward gives: one tensor, or several by name. A lone scalar, or the one named "loss", is
/// the loss. Without one, all are reduced with fixed random weights.
struct Outputs {
  Outputs(const at::Tensor& tensor) : tensors{{tensor.numel() == 1 ? "loss" : "output", tensor}} {}
  Outputs(Batch named) : tensors(std::move(named)) {}

  Batch tensors;
};

/// State that Subject::watch() has made known.
struct Watched {
  std::string name;
  /// Null unless it is a tensor, which needs none of the members below.
  at::Tensor* tensor = nullptr;
  bool generator = false;
  std::function<std::string()> text;
  /// Gives a function that puts the present value back.
  std::function<std::function<void()>()> keep;
  std::function<double()> real;  ///< Set for a floating number, which may differ by rounding.
};

/// A model, with all that it takes to train it for a step.
struct Subject {
  std::shared_ptr<torch::nn::Module> model;
  /// Gives the batch of that number. The default generator is seeded anew for each.
  std::function<Batch(int index)> batch;
  std::function<Outputs(const Batch&)> forward;
  /// Turns the model's checkpointing on. Leave it empty if the model always checkpoints.
  std::function<void(Flavour)> enable_checkpointing;
  std::vector<Watched> watched;
  /// Turns checkpointing off. Only a model that is built with it on needs this.
  std::function<void()> disable_checkpointing;

  /// Has a variable compared that is neither parameter nor buffer, such as a counter or a
  /// random engine. It must be a tensor, or else copyable and printable, and outlive the subject.
  /// A `name` that starts with a module's path places it in that module.
  template <class Value>
  void watch(std::string name, Value& variable) {
    if constexpr (std::is_same_v<Value, at::Tensor>) {
      watched.push_back({std::move(name), &variable, false, nullptr, nullptr, nullptr});
    } else {
      watched.push_back(
          {std::move(name), nullptr, std::uniform_random_bit_generator<Value>,
           [&variable] { return (std::ostringstream() << variable).str(); },
           [&variable] { return [&variable, value = variable] { variable = value; }; }, nullptr});
      if constexpr (std::is_floating_point_v<Value>) {
        watched.back().real = [&variable] { return static_cast<double>(variable); };
      }
    }
  }
};

/// What GRADPARITY_SUBJECT calls. `torch_version` is that of the headers which the caller saw.
bool register_subject(const char* name, Subject (*build)(), const char* torch_version);

}  // namespace libtorch
}  // namespace gradparity

/// Starts the definition of a function that returns a gradparity::Subject, and registers it.
#define GRADPARITY_SUBJECT(name)                                                      \
  static ::gradparity::Subject gradparity_build_##name();                             \
  [[maybe_unused]] static const bool gradparity_registered_##name =                   \
      ::gradparity::register_subject(#name, &gradparity_build_##name, TORCH_VERSION); \
  static ::gradparity::Subject gradparity_build_##name()
