// Finds the custom autograd Functions of a step, since LibTorch's users write their own checkpoints
// with them. Function::apply has no hook. But it makes its node first and then runs its forward
// without a graph, so that stretch of operators has the node's sequence number as the last one
// given out. A plain block without a graph looks the same, and is a region whose backward never
// runs.

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>

#include "probe.h"
#include "tensors.h"

namespace gradparity::native {
namespace {

uint64_t last_node() { return at::sequence_number::peek() - 1; }

}  // namespace

void Probe::end_function(bool raised) {
  const OpenSpan& span = spans_.back();
  if (!span.function || backwards_ != span.backwards) return;
  if (span.is_recompute) {
    const auto node = torch::autograd::get_current_node();
    if (!node || node->sequence_nr() != span.function) close_span(raised, {});
  } else if (c10::GradMode::is_enabled() || last_node() != last_node_) {
    close_span(raised, last_results_);
  }
}

void Probe::ran_in_function(const Operator& call) {
  last_results_ = storage_addresses(call.tensors());
  last_node_ = last_node();  // Autocast gives a weight's cached cast a node even here.
}

void Probe::follow_functions() {
  if (opening_) return;
  end_function(/*raised=*/false);
  if (backwards_ == spans_.back().backwards) {
    if (c10::GradMode::is_enabled() || !spans_.back().grad_enabled || spans_.back().function)
      return;
    // Its inputs are unknown. If none required a gradient, it shows as a missing one.
    const int region =
        recorder_.add_region({.kind = RegionKind::function, .any_input_requires_grad = true});
    last_node_ = last_node();
    functions_[last_node_] = region;
    return open_span(region, /*is_recompute=*/false, last_node_);
  }
  const auto node = functions_.empty() ? nullptr : torch::autograd::get_current_node();
  const auto found = node ? functions_.find(node->sequence_nr()) : functions_.end();
  if (found == functions_.end() || !node->name().starts_with("torch::autograd::CppNode")) return;
  recorder_.region(found->second).function = node->name();
  open_span(found->second, /*is_recompute=*/true, found->first);
}

}  // namespace gradparity::native
