#pragma once

#include <ATen/ATen.h>
#include <dlpack/dlpack.h>
#include <gradparity/subject.h>

namespace gradparity::native {

/// Shows the engine a tensor's values: dense, real, and on the CPU.
class View {
 public:
  explicit View(const at::Tensor& tensor);
  /// Null for an undefined tensor. Valid while this view lives.
  [[nodiscard]] const DLTensor* get() const { return values_.defined() ? &view_ : nullptr; }

 private:
  at::Tensor values_;
  DLTensor view_{};
};

/// Zero for a tensor with no storage of its own, such as a sparse one.
uint64_t storage_address(const at::Tensor& tensor);
std::vector<uint64_t> storage_addresses(const Tensors& tensors);
uint64_t fingerprint_of(const at::Tensor& tensor);

/// As Python spells it, such as "bfloat16".
std::string type_name(at::ScalarType type);

/// Seeds the default generators of the CPU and of `device`.
void seed_generators(uint64_t seed, at::Device device = at::kCPU);

/// A private copy of the subject's batch `index`, which depends on nothing else but `seed`.
Batch draw_batch(const Subject& subject, uint64_t seed, int index, bool float64,
                 at::Device device = at::kCPU);

/// The outputs that a gradient can be taken of. Throws if there are none.
Batch floating_outputs(const Outputs& outputs);

/// The loss among `outputs`, or else a sum of them with fixed random weights.
at::Tensor loss_of(const Outputs& outputs);

}  // namespace gradparity::native
