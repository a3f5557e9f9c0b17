#include "torch_internals.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <mutex>
#include <type_traits>

namespace gradparity::detail {
namespace {

namespace autograd = torch::autograd;

// A shared_ptr before torch 2.13, an intrusive_ptr since.
using NodePointer = decltype(autograd::Edge::function);

template <class Node, class Pointer = NodePointer, class... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
  }
}

// The active Pack is kept as "debug info", the only extensible thread state that autograd carries
// to its device threads. A backward pass inside a region therefore behaves alike on every device.
struct ActivePack : c10::DebugInfoBase {
  explicit ActivePack(Pack pack) : pack(std::move(pack)) {}
  Pack pack;
};

// The key of debug info is an enum in older releases, and the address of a name in newer ones.
template <class Kind = c10::DebugInfoKind>
Kind active_pack_key() {
  if constexpr (std::is_enum_v<Kind>) {
    constexpr int unused_by_torch = 0xc7;
    return static_cast<Kind>(unused_by_torch);
  } else {
    static constexpr std::string_view name = "gradparity::checkpoint";
    return Kind(&name);
  }
}

class Hooks : public autograd::SavedVariableHooks {
 public:
  explicit Hooks(Pack pack) : pack_(std::move(pack)) {}
  void call_pack_hook(const at::Tensor& tensor) override {
    unpack_ = std::exchange(pack_, nullptr)(tensor);
  }
  at::Tensor call_unpack_hook() override { return unpack_(); }

 private:
  Pack pack_;
  Unpack unpack_;
};

template <class Execute = decltype(&autograd::Engine::execute)>
class HookingEngine;

// Only the default engine is asked for saved-tensor hooks. This one supplies them, and forwards
// all other calls to the engine that it replaces. `More` are the arguments that `execute` has
// gained.
template <class... More>
class HookingEngine<Tensors (autograd::Engine::*)(const autograd::edge_list&, const Tensors&, bool,
                                                  bool, bool, const autograd::edge_list&, More...)>
    : public autograd::Engine {
 public:
  static Engine& instance() {
    // Never destroyed: a graph may be used while the process exits.
    static auto* engine = new HookingEngine(Engine::get_default_engine());
    return *engine;
  }

  std::unique_ptr<autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    auto* active = static_cast<ActivePack*>(c10::ThreadLocalDebugInfo::get(active_pack_key()));
    if (active == nullptr) return inner_.get_default_saved_variable_hooks();
    return std::make_unique<Hooks>(active->pack);
  }

  Tensors execute(const autograd::edge_list& roots, const Tensors& inputs, bool keep_graph,
                  bool create_graph, bool accumulate_grad, const autograd::edge_list& outputs,
                  More... more) override {
    RegionObserver* observer = region_observer();
    if (observer != nullptr) observer->begin_backward(/*chosen=*/!outputs.empty());
    const auto finish = c10::make_scope_exit([&] {
      if (observer != nullptr) observer->end_backward();
    });
    return inner_.execute(roots, inputs, keep_graph, create_graph, accumulate_grad, outputs,
                          more...);
  }

  c10::intrusive_ptr<at::ivalue::Future> execute_with_graph_task(
      const std::shared_ptr<autograd::GraphTask>& task, NodePointer root,
      autograd::InputBuffer&& inputs) override {
    return inner_.execute_with_graph_task(task, std::move(root), std::move(inputs));
  }

  std::unique_ptr<autograd::AnomalyMetadata> make_anomaly_metadata() override {
    return inner_.make_anomaly_metadata();
  }

 private:
  explicit HookingEngine(Engine& inner) : inner_(inner) {}
  Engine& inner_;
};

class CheckpointBackward : public autograd::Node {
 public:
  explicit CheckpointBackward(RegionFunction backward) : backward_(std::move(backward)) {}

  std::string name() const override { return "CheckpointBackward"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    backward_ = nullptr;
  }

 protected:
  Tensors apply(Tensors&& gradients) override {
    std::unique_lock lock(mutex_);
    const RegionFunction backward = backward_;
    lock.unlock();
    TORCH_CHECK(backward, autograd::ERR_BACKWARD_TWICE);
    return backward(gradients);
  }

 private:
  RegionFunction backward_;
};

void apply(const AutocastState& state) {
  for (const auto& device : state.devices) {
    at::autocast::set_autocast_enabled(device.type, device.enabled);
    at::autocast::set_autocast_dtype(device.type, device.dtype);
  }
  at::autocast::set_autocast_cache_enabled(state.cache);
}

}  // namespace

void install_engine() {
  static std::once_flag installed;
  std::call_once(installed, [] {
    HookingEngine<>::instance();  // Must capture the default engine before it is replaced.
    autograd::set_default_engine_stub(&HookingEngine<>::instance);
  });
}

void intercept_saved_tensors(Pack pack, const std::function<void()>& body) {
  install_engine();
  const c10::DebugInfoGuard guard(active_pack_key(), std::make_shared<ActivePack>(std::move(pack)));
  body();
}

Unpack save_for_backward(const at::Tensor& tensor) {
  auto saved = std::make_shared<autograd::SavedVariable>(tensor, /*is_output=*/false);
  return [saved] { return saved->unpack(); };
}

Tensors attach_backward(const Tensors& inputs, const Tensors& outputs, RegionFunction backward) {
  const NodePointer node = make_node<CheckpointBackward>(std::move(backward));
  node->set_next_edges(autograd::collect_next_edges(inputs));
  Tensors attached;
  for (const at::Tensor& output : outputs) {
    if (output.defined() && (output.is_floating_point() || output.is_complex())) {
      // A new handle, because the output may be an input or a parameter with its own history.
      attached.push_back(output.tensor_data());
      autograd::impl::set_gradient_edge(attached.back(), {node, node->add_input_metadata(output)});
    } else {
      attached.push_back(output);
      node->add_input_metadata(autograd::Node::undefined_input());
    }
  }
  return attached;
}

void run_backward(const Tensors& roots, const Tensors& gradients) {
  autograd::backward(roots, gradients);
}

bool backward_reaches_all_leaves() {
  return autograd::Engine::get_default_engine().is_checkpoint_valid();
}

std::vector<at::Generator> default_generators(const Tensors& tensors) {
  std::vector<c10::Device> devices{at::kCPU};
  const auto add = [&](c10::Device device) {
    if (std::ranges::find(devices, device) == devices.end()) devices.push_back(device);
  };
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && !tensor.is_meta()) add(tensor.device());
  }
  if (const auto& cuda = at::detail::getCUDAHooks(); cuda.hasCUDA()) {
    for (c10::DeviceIndex index = 0; index < cuda.deviceCount(); ++index) {
      if (cuda.hasPrimaryContext(index)) add({at::kCUDA, index});
    }
  }
  std::vector<at::Generator> generators;
  generators.reserve(devices.size());
  for (c10::Device device : devices) {
    generators.push_back(at::globalContext().defaultGenerator(device));
  }
  return generators;
}

AutocastState AutocastState::current() {
  AutocastState state;
  for (c10::DeviceType type : at::autocast::_AUTOCAST_SUPPORTED_DEVICES) {
    state.devices.push_back(
        {type, at::autocast::is_autocast_enabled(type), at::autocast::get_autocast_dtype(type)});
  }
  state.cache = at::autocast::is_autocast_cache_enabled();
  return state;
}

AutocastScope::AutocastScope(const AutocastState& state) : before_(AutocastState::current()) {
  apply(state);
  at::autocast::increment_nesting();
}

AutocastScope::~AutocastScope() {
  if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
  apply(before_);
}

}  // namespace gradparity::detail
