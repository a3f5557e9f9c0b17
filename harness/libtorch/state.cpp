#include "state.h"

#include <ATen/autocast_mode.h>

#include "judging/structure.h"
#include "tensors.h"

namespace gradparity::native {
namespace {

/// Hashing every weight at every edge of every region would cost more than the step.
constexpr int64_t kLargestHashed = 1 << 18;

}  // namespace

StateWatcher::StateWatcher(const Subject& subject, const Tree& tree, const Trial& trial,
                           at::Device device, Tracer& tracer, Recorder& recorder)
    : trial_(trial), tracer_(tracer), recorder_(recorder) {
  if (trial.tracing != Tracing::full && trial.restored.empty()) return;
  for (const Watched& watched : subject.watched) add_watched(watched, tree);
  for (const Tree::Leaf& leaf : tree.buffers) add_leaf(leaf);
  for (const Tree::Leaf& leaf : tree.parameters) add_leaf(leaf);
  add_device(at::kCPU);
  if (!device.is_cpu()) add_device(device);
}

void StateWatcher::add_device(at::Device device) {
  const at::DeviceType type = device.type();
  places_.push_back({{device.is_cpu() ? "torch.autocast_cpu_enabled" : "torch.autocast_enabled",
                      StateKind::autocast},
                     [type] {
                       const char* text =
                           at::autocast::is_autocast_enabled(type) ? "true" : "false";
                       return Reading{text, text};
                     },
                     [type](bool) -> Restore {
                       return [type, on = at::autocast::is_autocast_enabled(type)] {
                         at::autocast::set_autocast_enabled(type, on);
                       };
                     }});
  const at::Generator generator = at::globalContext().defaultGenerator(device);
  places_.push_back(
      {{device.is_cpu() ? "torch" : "torch.cuda", StateKind::generator},
       [=] {
         return Reading{std::to_string(fingerprint_of(generator.get_state())), "a generator"};
       },
       [=](bool) -> Restore {
         return [=, state = generator.get_state()] { at::Generator(generator).set_state(state); };
       }});
}

StateWatcher::Reading StateWatcher::read_tensor(const at::Tensor& tensor) {
  if (!tensor.defined()) return {"", "unset"};
  const uint64_t id = tracer_.identity(tensor);
  const uint64_t values =
      tensor.numel() <= kLargestHashed ? fingerprint_of(tensor) : tensor._version();
  return {c10::str(id, " ", values), c10::str("a tensor of shape ", tensor.sizes()), id};
}

/// The module's tensor handle cannot be replaced, so its data is swapped instead.
void StateWatcher::add_leaf(const Tree::Leaf& leaf) {
  const at::Tensor tensor = leaf.tensor;
  places_.push_back(
      {{leaf.name, leaf.parameter ? StateKind::parameter : StateKind::buffer, leaf.module},
       [this, tensor] { return read_tensor(tensor); },
       [tensor](bool copy) -> Restore {
         const at::Tensor values = copy ? tensor.tensor_data().clone() : tensor.tensor_data();
         return [=] { tensor.set_data(copy ? values.clone() : values); };
       }});
}

void StateWatcher::add_watched(const Watched& watched, const Tree& tree) {
  ExternalState state{watched.name,
                      watched.generator ? StateKind::generator : StateKind::attribute};
  for (int index = 0; index < std::ssize(tree.modules); ++index) {
    if (within(parent_of(watched.name), tree.modules[index].path)) state.module = index;
  }
  at::Tensor* tensor = watched.tensor;
  if (tensor == nullptr) {
    const auto read = [&watched] {
      const std::string text = watched.text();
      return Reading{text, watched.generator ? "a generator" : text.substr(0, 60)};
    };
    places_.push_back({state, read, [&watched](bool) { return watched.keep(); }});
    return;
  }
  places_.push_back({state, [this, tensor] { return read_tensor(*tensor); },
                     [tensor](bool copy) -> Restore {
                       copy = copy && tensor->defined() && !tensor->requires_grad();
                       const at::Tensor value = copy ? tensor->clone() : *tensor;
                       return [=] { *tensor = copy ? value.clone() : value; };
                     },
                     tensor});
}

StateWatcher::Edge StateWatcher::take(bool copy) {
  Edge edge;
  for (const Place& place : places_) {
    if (trial_.tracing == Tracing::full) edge.readings.push_back(place.read());
    if (std::ranges::contains(trial_.restored, place.state.name))
      edge.kept.push_back(place.keep(copy));
  }
  return edge;
}

void StateWatcher::record(int region, Moment moment, const Edge& before, const Edge& after) {
  for (size_t i = 0; i < before.readings.size(); ++i) {
    const Place& place = places_[i];
    const Reading& old = before.readings[i];
    const Reading& now = after.readings[i];
    const bool changed = old.token != now.token;
    if (changed) {
      const bool in_place = now.tensor != 0 && now.tensor == old.tensor;
      recorder_.change({place.state, region, moment, old.text, now.text, in_place});
    }
    if (moment == Moment::forward && place.held != nullptr && now.tensor != 0 &&
        (changed || place.held->requires_grad())) {
      recorder_.retained(
          {place.state, region, now.tensor, place.held->numel() * place.held->element_size()});
    }
  }
}

void StateWatcher::begin(int region, bool is_recompute) {
  if (!is_recompute) {
    entries_[region] = take(/*copy=*/true);
    return;
  }
  recomputations_.push_back(take(/*copy=*/false));
  record(region, Moment::between, entries_.at(region), recomputations_.back());
  for (const Restore& restore : entries_.at(region).kept) restore();
}

void StateWatcher::end(int region, bool is_recompute) {
  if (!is_recompute)
    return record(region, Moment::forward, entries_.at(region), take(/*copy=*/false));
  const Edge found = std::move(recomputations_.back());
  recomputations_.pop_back();
  record(region, Moment::recomputation, found, take(/*copy=*/false));
  for (const Restore& restore : found.kept) restore();
}

}  // namespace gradparity::native
