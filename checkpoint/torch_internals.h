#pragma once

// What the library needs from parts of torch that change between releases.

#include <gradparity/observer.h>

#include <functional>
#include <memory>
#include <vector>

namespace gradparity::detail {

/// Returns a saved tensor, like the unpack hook of torch's saved_tensors_hooks.
using Unpack = std::function<at::Tensor()>;
/// Saves a tensor, and returns the function that restores it.
using Pack = std::function<Unpack(const at::Tensor&)>;

/// Puts the library's engine in front of autograd's own, unless it is there already.
void install_engine();

/// The installed observer, which that engine tells of each backward pass. May be null.
RegionObserver* region_observer();

/// Runs `body`, and hands `pack` each tensor that autograd saves meanwhile, unless a nested call
/// takes it.
void intercept_saved_tensors(Pack pack, const std::function<void()>& body);

/// Saves `tensor` as an operator would, so that an enclosing region can drop it and an in-place
/// change is reported.
Unpack save_for_backward(const at::Tensor& tensor);

/// Returns `outputs` as the results of one graph node, whose `backward` maps their gradients to
/// those of `inputs`.
Tensors attach_backward(const Tensors& inputs, const Tensors& outputs, RegionFunction backward);

/// torch::autograd::backward(), whose header is too heavy for the other files.
void run_backward(const Tensors& roots, const Tensors& gradients);

/// Whether the running backward pass accumulates into every leaf, as a plain backward() does.
bool backward_reaches_all_leaves();

/// The default generators of the CPU, of the devices of `tensors`, and of CUDA devices in use.
std::vector<at::Generator> default_generators(const Tensors& tensors);

/// This thread's autocast settings, for every type of device.
struct AutocastState {
  struct Device {
    c10::DeviceType type;
    bool enabled;
    c10::ScalarType dtype;
  };
  std::vector<Device> devices;
  bool cache = true;

  static AutocastState current();
};

/// Applies autocast settings while it lives. Leaving the outermost scope clears the autocast cache.
class AutocastScope {
 public:
  explicit AutocastScope(const AutocastState& state);
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope();

 private:
  AutocastState before_;
};

}  // namespace gradparity::detail
