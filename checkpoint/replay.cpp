#include "replay.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <mutex>

namespace gradparity::detail {
namespace {

// Copies the range of storage that `tensor` spans, so that the strides survive. Kernels choose
// their order of summation by strides.
at::Tensor copy_to(const at::Tensor& tensor, c10::Device device) {
  const auto copy = [&](const at::Tensor& source) {
    return source.to(device, source.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  };
  if (tensor.layout() != at::kStrided || tensor.is_non_overlapping_and_dense() ||
      tensor.numel() == 0) {
    return copy(tensor);
  }
  std::int64_t span = 1;
  for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
    span += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  return copy(tensor.as_strided({span}, {1})).as_strided(tensor.sizes(), tensor.strides());
}

Unpack save_on_host(const at::Tensor& tensor) {
  return [unpack = save_for_backward(copy_to(tensor, at::kCPU)), device = tensor.device(),
          version = static_cast<std::uint32_t>(tensor._version())] {
    at::Tensor restored = copy_to(unpack(), device).tensor_data();
    restored.unsafeGetTensorImpl()->set_version_counter(c10::VariableVersion(version));
    return restored;
  };
}

}  // namespace

TensorMetadata::TensorMetadata(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  if (!tensor.is_nested()) shape = tensor.sizes().vec();
  dtype = tensor.scalar_type();
  device = tensor.device();
}

std::string TensorMetadata::text() const {
  return device ? c10::str(dtype, " ", c10::IntArrayRef(shape), " on ", *device) : "undefined";
}

RandomState::RandomState(std::vector<at::Generator> generators)
    : generators_(std::move(generators)) {
  for (at::Generator& generator : generators_) {
    const std::lock_guard lock(generator.mutex());
    copies_.push_back(generator.clone());
  }
}

void RandomState::restore() const {
  for (std::size_t i = 0; i < generators_.size(); ++i) {
    at::Generator generator = generators_[i];
    const std::lock_guard lock(generator.mutex());
    generator.set_state(copies_[i].get_state());
  }
}

Replay::Replay(CheckpointCall region, const Tensors& inputs)
    : region_(std::move(region)),
      random_(region_.options.preserve_random_state ? default_generators(inputs)
                                                    : std::vector<at::Generator>()),
      autocast_(AutocastState::current()) {
  const auto save = region_.options.flavour == Flavour::offload ? save_on_host : save_for_backward;
  for (const at::Tensor& input : inputs) {
    const auto same = [&](const at::Tensor& other) { return other.is_same(input); };
    const std::size_t first = std::ranges::find_if(inputs, same) - inputs.begin();
    // Saved detached: if the region edits an input in place, its grad_fn would own this Replay.
    const bool is_new = input.defined() && first == inputs_.size();
    inputs_.push_back({is_new ? save(input.tensor_data()) : nullptr, first, input.requires_grad()});
  }
}

Tensors Replay::inputs() const {
  Tensors leaves(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Input& input = inputs_[i];
    leaves[i] = input.unpack ? input.unpack().tensor_data().set_requires_grad(input.requires_grad)
                             : leaves[input.first_position];
  }
  return leaves;
}

Tensors Replay::recompute(const Tensors& inputs) const {
  const RandomState outside(random_.generators());
  const auto resume = c10::make_scope_exit([&] { outside.restore(); });
  random_.restore();
  const AutocastScope autocast(autocast_);
  const c10::AutoGradMode grad_mode(true);
  return run(region_, Phase::recomputation, inputs);
}

void Replay::expect_same(const std::string& what, const std::vector<TensorMetadata>& forward,
                         const Tensors& recomputed) const {
  const std::string mismatch = "the recomputation does not match its forward: ";
  if (forward.size() != recomputed.size()) {
    fail(c10::str(mismatch, "the number of ", what, "s was ", forward.size(), " and is now ",
                  recomputed.size()));
  }
  for (std::size_t i = 0; i < forward.size(); ++i) {
    if (const TensorMetadata now(recomputed[i]); now != forward[i]) {
      fail(
          c10::str(mismatch, what, " ", i, " was ", forward[i].text(), " and is now ", now.text()));
    }
  }
}

void Replay::fail(const std::string& message) const {
  throw CheckpointError(region_.site, message);
}

}  // namespace gradparity::detail
