#pragma once

#include "operators.h"
#include "recording/trial.h"
#include "tree.h"

namespace gradparity::native {

/// Decides which parameters of a model train.
///
/// A LibTorch module cannot be swapped for another, so a LoRA adapter stands in for the weight
/// instead: each operator that is given W gets W + BA, computed there and then.
class Tuner {
 public:
  /// Freezes parameters and registers adapters, as the trial's mode asks.
  Tuner(torch::nn::Module& model, const Trial& trial);

  void adapt(Operator& call) const;

 private:
  void attach(torch::nn::Module& module);

  struct Adapter {
    at::Tensor a, b;
  };
  std::unordered_map<const c10::TensorImpl*, Adapter> adapters_;
};

/// The engine's `move_weight`, for a tensor of any dtype and device.
void move_tensor(const at::Tensor& weight, uint64_t seed);

/// Moves each weight at random, by up to twice `share` of itself.
void jitter_weights(const Tree& tree, double share, int seed);

}  // namespace gradparity::native
