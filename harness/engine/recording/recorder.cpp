#include "recording/recorder.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <system_error>

#include "kernels/compare.h"
#include "recording/allocations.h"
#include "recording/spill_file.h"
#include "recording/thresholds.h"
#include "recording/xla_hlo.h"

namespace gradparity {

StepRecord& Recorder::step() {
  return observation_.steps.empty() ? observation_.setup : observation_.steps.back();
}

Recorder::Place Recorder::here() const {
  return {modules_.empty() ? -1 : modules_.back(), spans_.empty() ? -1 : spans_.back().index,
          forward_over_ || backwards_ > 0};
}

void Recorder::begin_step() { observation_.steps.emplace_back(); }

void Recorder::begin_pass() {
  forward_over_ = false;
  progress_ = {static_cast<int>(observation_.steps.size()) - 1};
  backward_advanced_ = true;
  step().accumulations.clear();
  memory_ = {.first_region = static_cast<int>(step().regions.size())};
  allocations::start();
  allocations::set_tag(-1);
}

void Recorder::end_pass() {
  progress_.collecting = true;
  memory_.end_region = static_cast<int>(step().regions.size());
  if (counting_) {
    memory_.peak = allocations::totals().peak;
    memory_.left = allocations::totals().live;
  }
  step().passes.push_back(memory_);
}

void Recorder::end_step() { step().complete = true; }

Observation Recorder::finish(std::optional<Failure> failure) {
  allocations::stop();
  if (!out_of_resources_.empty()) failure = {FailureKind::out_of_resources, out_of_resources_};
  if (failure) {
    const Place place = raised_at_.value_or(here());
    failure->step = static_cast<int>(observation_.steps.size()) - 1;
    failure->module = place.module;
    failure->span = place.span;
    failure->backward = place.backward;
    failure->between_passes = progress_.collecting;
  }
  // A training script may end in the middle of a step.
  if (!failure && !observation_.steps.empty() && !step().complete) observation_.steps.pop_back();
  observation_.failure = std::move(failure);
  return std::move(observation_);
}

void Recorder::describe(std::vector<ModuleInfo> modules, std::vector<ParameterInfo> parameters) {
  observation_.modules = std::move(modules);
  observation_.parameters = std::move(parameters);
}

void Recorder::note(const std::string& text) {
  if (!std::ranges::contains(observation_.notes, text)) observation_.notes.push_back(text);
}

bool Recorder::weight_changed(const std::string& name, uint64_t fingerprint) const {
  const auto initial = weights_.find(name);
  return initial == weights_.end() || initial->second != fingerprint;
}

/// Keeps the innermost location of an exception, until a later event shows that it was caught.
void Recorder::pass_exception(bool raised) {
  if (!raised) {
    raised_at_.reset();
  } else if (!raised_at_) {
    raised_at_ = here();
  }
}

/// A custom Function is a checkpoint if its backward calls a module or the autograd engine.
void Recorder::mark_recomputed() {
  if (spans_.empty()) return;
  const Span& span = step().spans[spans_.back().index];
  if (span.is_recompute) region(span.region).recomputed = true;
}

bool Recorder::is_outermost(const Region& region) {
  return !region.in_backward && region.span >= 0 &&
         checkpoint_around(step(), step().spans[region.span].parent) < 0;
}

/// Allocations of a backward nested in a recomputation are gradients, so they are not tagged.
void Recorder::tag_recomputation() const {
  allocations::set_recomputing(!recomputing_.empty() && recomputing_.back() == backwards_);
}

void Recorder::begin_recomputing(bool outermost) {
  if (outermost && recomputing_.empty()) {
    memory_.stale = std::max(memory_.stale, allocations::totals().live_recomputed);
    ++memory_.recomputations;
    backward_advanced_ = false;
  }
  recomputing_.push_back(backwards_);
  tag_recomputation();
}

void Recorder::end_recomputing() {
  if (!recomputing_.empty()) recomputing_.pop_back();
  tag_recomputation();
}

void Recorder::in_wrapper(bool inside) {
  allocations::set_tag(inside ? allocations::kUncounted : -1);
}

void Recorder::enter(int module) {
  pass_exception(false);
  mark_recomputed();
  ++progress_.events;
  modules_.push_back(module);
  const Place place = here();
  step().calls.push_back({module, place.span, place.backward, static_cast<int>(step().ops.size())});
  if (!forward_over_) return;
  // A hand-written checkpoint may call several modules in a row for one recomputation.
  const bool begins_one = recomputing_.empty() && backward_advanced_ && backwards_ == 1;
  begin_recomputing(begins_one &&
                    (place.span < 0 || is_outermost(region(step().spans[place.span].region))));
}

void Recorder::leave(bool raised) {
  pass_exception(raised);
  if (!modules_.empty()) modules_.pop_back();
  if (forward_over_) end_recomputing();
}

int Recorder::add_region(Region region) {
  const Place place = here();
  region.module = place.module;
  region.in_backward = place.backward;
  step().regions.push_back(std::move(region));
  return static_cast<int>(step().regions.size()) - 1;
}

void Recorder::open_span(int index, bool is_recompute) {
  Region& owner = region(index);
  const auto ops = static_cast<int>(step().ops.size());
  const auto span = static_cast<int>(step().spans.size());
  step().spans.push_back({index, is_recompute, false, here().span, ops, ops});
  if (!is_recompute) owner.span = span;
  if (is_recompute && owner.kind != RegionKind::function) {
    owner.recomputed = true;
    if (forward_over_) begin_recomputing(is_outermost(owner));
  }
  spans_.push_back({span, allocations::totals().allocated});
  // Recomputation has no caller of its own, so it is put in the module that made the region.
  modules_.push_back(owner.module);
  allocations::set_tag(span);
}

void Recorder::span_inputs(std::vector<Value> inputs) {
  step().spans.at(spans_.back().index).inputs = std::move(inputs);
}

void Recorder::span_result(uint64_t fingerprint) {
  uint64_t& result = step().spans.at(spans_.back().index).result;
  result = std::rotl(result, 1) ^ fingerprint;
}

void Recorder::close_span(bool raised, bool stopped_early, const std::vector<uint64_t>& results) {
  pass_exception(raised);
  const OpenSpan open = spans_.back();
  spans_.pop_back();
  modules_.pop_back();
  allocations::set_tag(here().span);
  Span& span = step().spans[open.index];
  span.end_op = static_cast<int>(step().ops.size());
  span.stopped_early = stopped_early;
  Region& owner = region(span.region);
  if (span.is_recompute) {
    if (forward_over_ && owner.kind != RegionKind::function) end_recomputing();
    return;
  }
  owner.made_bytes = allocations::totals().allocated - open.allocated;
  for (const uint64_t address : results) {
    const allocations::Allocation block = allocations::retag(address, span.parent);
    if (block.tag >= open.index) {
      owner.output_bytes += block.bytes;
    } else {
      allocations::retag(address, block.tag);
    }
  }
}

void Recorder::output_gradient(size_t of_step, int index, OutputGradient gradient) {
  if (of_step != step_number()) return;
  region(index).output_gradient = std::max(region(index).output_gradient, gradient);
}

void Recorder::begin_backward(const std::optional<Site>& partial) {
  // Nesting deeper than one level per region means that a region's backward re-enters itself.
  if (backwards_ > thresholds::kSpareBackwardLevels &&
      backwards_ > thresholds::kSpareBackwardLevels +
                       std::ranges::count(step().regions, false, &Region::in_backward)) {
    throw std::runtime_error("a region's backward calls itself without end, so it was stopped");
  }
  mark_recomputed();
  if (partial && backwards_ == 0) step().partial_backwards.push_back(*partial);
  ++backwards_;
  partial_.push_back(partial.has_value());
  tag_recomputation();
}

void Recorder::end_backward() {
  --backwards_;
  partial_.pop_back();
  tag_recomputation();
}

void Recorder::end_forward(Device device) {
  forward_over_ = true;
  progress_ = {progress_.step, true};
  pass_exception(false);
  StepRecord& record = step();
  // Every forward allocates at least its loss, so a hook that saw nothing does not work.
  const allocations::Totals totals = allocations::totals();
  const bool sees_device = device == Device::cpu || (device == Device::cuda && totals.uses_gpu);
  counting_ = sees_device && totals.allocated > 0;
  if (!counting_) {
    for (Region& region : record.regions) region.made_bytes = -1;
    return;
  }
  memory_.held = totals.live;
  for (const allocations::Allocation& block : allocations::live()) {
    if (block.bytes == thresholds::kRandomStateBytes) memory_.random_states += block.bytes;
    if (tracing_ == Tracing::full) memory_.held_storages[block.address] = block.bytes;
    for (int span = block.tag; span >= 0; span = record.spans[span].parent) {
      if (record.spans[span].is_recompute) break;
      region(record.spans[span].region).kept_bytes += block.bytes;
    }
  }
}

void Recorder::accumulated(const std::string& parameter) {
  if (!forward_over_) return;
  backward_advanced_ = true;
  ++progress_.events;
  // autograd.grad runs a parameter's hooks too, and hands the gradient back unaccumulated.
  if (!partial_.empty() && partial_.back()) return;
  // A reentrant region's backward comes right after its recomputation, with no span still open.
  const std::vector<Span>& spans = step().spans;
  const auto last =
      std::find_if(spans.rbegin(), spans.rend(), [](auto& span) { return span.is_recompute; });
  step().accumulations[parameter].push_back(
      backwards_ > 1 ? static_cast<int>(spans.rend() - last) - 1 : -1);
}

void Recorder::compiled_call(bool is_compiled, bool has_memory_budget) {
  observation_.calls_compiled_code = true;
  observation_.is_compiled |= is_compiled;
  observation_.has_memory_budget |= has_memory_budget;
}

void Recorder::graph(GraphRun graph) {
  mark_recomputed();
  ++progress_.events;
  graph.span = here().span;
  graph.pass = static_cast<int>(step().passes.size());
  step().graphs.push_back(std::move(graph));
}

void Recorder::compiled(const std::string& traced, const std::string& optimised) {
  if (observation_.matmuls) return;
  observation_.matmuls = {count_matmuls(traced), count_matmuls(optimised)};
}

int Recorder::op(Op op) {
  const Place place = here();
  op.module = place.module;
  op.span = place.span;
  op.backward = place.backward;
  step().ops.push_back(std::move(op));
  return static_cast<int>(step().ops.size()) - 1;
}

void Recorder::op_gradient(size_t of_step, int op, double norm) {
  if (of_step == step_number()) step().ops.at(op).gradient_norm = norm;
}

void Recorder::feature(FeatureUse use) {
  const Place place = here();
  use.module = place.module;
  use.span = place.span;
  step().features.push_back(std::move(use));
}

void Recorder::write(Write write) {
  const Place place = here();
  write.module = place.module;
  write.span = place.span;
  write.backward = place.backward;
  write.regions = static_cast<int>(step().regions.size());
  step().writes.push_back(std::move(write));
}

Snapshot snapshot_of(Role role, const std::string& name, const DLTensor* values) {
  if (values == nullptr) return {role, name};
  Snapshot snapshot{role, name, true, values->dtype, {values->shape, values->shape + values->ndim}};
  const TensorPair itself{values, values};
  const Difference own = compare({&itself, 1}).front();
  snapshot.norm = own.reference_norm;
  snapshot.non_finite = own.non_finite_reference;
  snapshot.fingerprint = own.fingerprint;
  snapshot.offset = spill_file::put(*values, snapshot.fingerprint).value_or(-1);
  if (snapshot.offset < 0) {
    snapshot.bytes.resize(packed_size(*values));
    pack(*values, snapshot.bytes.data());
  }
  return snapshot;
}

void Recorder::tensor(Role role, const std::string& name, const DLTensor* values, bool is_new,
                      std::string text, bool is_activation, bool is_loop_variable) {
  try {
    Snapshot& snapshot = step().tensors.emplace_back(snapshot_of(role, name, values));
    snapshot.is_new = is_new;
    snapshot.is_activation = is_activation;
    snapshot.is_loop_variable = is_loop_variable;
    snapshot.text = std::move(text);
  } catch (const std::system_error& error) {
    out_of_resources_ = error.what();
  }
}

}  // namespace gradparity
