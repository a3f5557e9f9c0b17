#pragma once

#include <ATen/core/Generator.h>
#include <gradparity/observer.h>

#include <optional>
#include <string>
#include <vector>

#include "torch_internals.h"

namespace gradparity::detail {

/// Runs the region's function between the observer's begin() and end().
Tensors run(const CheckpointCall& region, Phase phase, const Tensors& inputs);

/// What a recomputed tensor must have in common with the forward's.
struct TensorMetadata {
  explicit TensorMetadata(const at::Tensor& tensor);
  bool operator==(const TensorMetadata&) const = default;
  [[nodiscard]] std::string text() const;

  std::vector<std::int64_t> shape;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  std::optional<c10::Device> device;
};

/// The states of the default generators at one moment.
class RandomState {
 public:
  explicit RandomState(std::vector<at::Generator> generators);
  [[nodiscard]] const std::vector<at::Generator>& generators() const { return generators_; }
  void restore() const;

 private:
  std::vector<at::Generator> generators_;
  std::vector<at::Generator> copies_;
};

/// All that it takes to run a region again. Made just before the forward.
class Replay {
 public:
  Replay(CheckpointCall region, const Tensors& inputs);

  [[nodiscard]] const CheckpointCall& region() const { return region_; }

  /// The inputs as new leaves. A tensor that was passed twice is one leaf.
  [[nodiscard]] Tensors inputs() const;

  /// Runs the function with a graph, in the forward's random state and autocast settings.
  [[nodiscard]] Tensors recompute(const Tensors& inputs) const;

  /// Throws unless the two lists agree. `what` names an element, such as "output".
  void expect_same(const std::string& what, const std::vector<TensorMetadata>& forward,
                   const Tensors& recomputed) const;

  [[noreturn]] void fail(const std::string& message) const;

 private:
  struct Input {
    Unpack unpack;
    std::size_t first_position = 0;
    bool requires_grad = false;
  };

  CheckpointCall region_;
  std::vector<Input> inputs_;
  RandomState random_;
  AutocastState autocast_;
};

Tensors run_non_reentrant(CheckpointCall region, const Tensors& inputs);

}  // namespace gradparity::detail
