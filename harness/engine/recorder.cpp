#include "engine/recorder.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <system_error>

#include "engine/compiler.h"
#include "engine/ledger.h"
#include "engine/vault.h"
#include "kernels/compare.h"

namespace gradparity {

constexpr int kWrapperTag = -2;
/// For backward passes that a subject nests by itself.
constexpr int kSpareLevels = 16;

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
  progress_ = {static_cast<int>(observation_.steps.size()) - 1, false, 0};
  step().accumulations.clear();
  for (Region& region : step().regions) region.kept_bytes = region.output_bytes = 0;
  counting_ = ledger::start();
  ledger::set_tag(-1);
}

void Recorder::end_step() { step().complete = true; }

Observation Recorder::finish(std::optional<Failure> failure) {
  ledger::stop();
  if (!no_room_.empty()) failure = {Ending::no_room, no_room_};
  if (failure) {
    const Place place = raised_at_.value_or(here());
    failure->step = static_cast<int>(observation_.steps.size()) - 1;
    failure->module = place.module;
    failure->span = place.span;
    failure->backward = place.backward;
  }
  observation_.failure = std::move(failure);
  return std::move(observation_);
}

void Recorder::describe(std::vector<ModuleInfo> modules, std::vector<ParameterInfo> parameters) {
  observation_.modules = std::move(modules);
  observation_.parameters = std::move(parameters);
}

void Recorder::note(const std::string& text) {
  if (std::ranges::count(observation_.notes, text) == 0) observation_.notes.push_back(text);
}

void Recorder::initial_weight(const std::string& name, const DLTensor& values) {
  weights_[name] = fingerprint(values);
}

/// Keeps the innermost place that an exception left, until something shows that it was caught.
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
  if (span.again) region(span.region).recomputed = true;
}

void Recorder::in_wrapper(bool inside) { ledger::set_tag(inside ? kWrapperTag : -1); }

void Recorder::enter(int module) {
  pass_exception(false);
  mark_recomputed();
  ++progress_.events;
  modules_.push_back(module);
  const Place place = here();
  step().calls.push_back({module, place.span, place.backward});
}

void Recorder::leave(bool raised) {
  pass_exception(raised);
  if (!modules_.empty()) modules_.pop_back();
}

int Recorder::add_region(Region region) {
  const Place place = here();
  region.module = place.module;
  region.in_backward = place.backward;
  step().regions.push_back(std::move(region));
  return static_cast<int>(step().regions.size()) - 1;
}

void Recorder::open_span(int index, bool again) {
  Region& owner = region(index);
  const auto ops = static_cast<int>(step().ops.size());
  const auto span = static_cast<int>(step().spans.size());
  step().spans.push_back({index, again, false, here().span, ops, ops});
  if (!again) owner.span = span;
  if (again && owner.kind != RegionKind::function) owner.recomputed = true;
  spans_.push_back({span, ledger::allocated()});
  // Recomputation has no caller of its own, so it is put in the module that made the region.
  modules_.push_back(owner.module);
  ledger::set_tag(span);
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
  ledger::set_tag(here().span);
  Span& span = step().spans[open.index];
  span.end_op = static_cast<int>(step().ops.size());
  span.stopped_early = stopped_early;
  if (span.again) return;
  Region& owner = region(span.region);
  owner.made_bytes = ledger::allocated() - open.allocated;
  for (const uint64_t address : results) {
    const ledger::Block block = ledger::retag(address, span.parent);
    if (block.tag >= open.index) {
      owner.output_bytes += block.bytes;
    } else {
      ledger::retag(address, block.tag);
    }
  }
}

void Recorder::begin_backward(const std::optional<Site>& partial) {
  // Each region adds one level at most, unless the graph leads from its inside back to itself.
  if (backwards_ > kSpareLevels &&
      backwards_ > kSpareLevels + std::ranges::count(step().regions, false, &Region::in_backward)) {
    throw std::runtime_error("a region's backward calls itself without end, so it was stopped");
  }
  mark_recomputed();
  if (partial && !here().backward) step().partial_backwards.push_back(*partial);
  ++backwards_;
}

void Recorder::end_backward() { --backwards_; }

void Recorder::region_memory(int index, int64_t grown, int64_t results) {
  region(index).kept_bytes = grown - results;
  region(index).output_bytes = results;
}

void Recorder::end_forward(std::optional<int64_t> device_bytes) {
  forward_over_ = true;
  progress_ = {progress_.step, true, 0};
  pass_exception(false);
  StepRecord& record = step();
  if (device_bytes || !counting_) {
    record.held_bytes = device_bytes.value_or(-1);
    for (Region& region : record.regions) region.made_bytes = -1;
    return;
  }
  record.held_bytes = 0;
  for (const ledger::Block& block : ledger::live()) {
    if (block.tag != kWrapperTag) record.held_bytes += block.bytes;
    for (int span = block.tag; span >= 0; span = record.spans[span].parent) {
      if (record.spans[span].again) break;
      region(record.spans[span].region).kept_bytes += block.bytes;
    }
  }
}

void Recorder::accumulated(const std::string& parameter) {
  if (!forward_over_) return;
  ++progress_.events;
  // A reentrant region's backward comes right after its recomputation, with no span still open.
  const std::vector<Span>& spans = step().spans;
  const auto last = std::find_if(spans.rbegin(), spans.rend(), [](auto& one) { return one.again; });
  step().accumulations[parameter].push_back(
      backwards_ > 1 ? static_cast<int>(spans.rend() - last) - 1 : -1);
}

void Recorder::compiled(const std::string& traced, const std::string& optimised) {
  if (observation_.products) return;
  observation_.products = {count_products(traced), count_products(optimised)};
}

void Recorder::op(Op op) {
  const Place place = here();
  op.module = place.module;
  op.span = place.span;
  op.backward = place.backward;
  step().ops.push_back(std::move(op));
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
  snapshot.offset = vault::put(*values, snapshot.fingerprint).value_or(-1);
  if (snapshot.offset < 0) {
    snapshot.bytes.resize(packed_size(*values));
    pack(*values, snapshot.bytes.data());
  }
  return snapshot;
}

void Recorder::tensor(Role role, const std::string& name, const DLTensor* values) {
  if (role == Role::weight && values != nullptr) {
    const auto initial = weights_.find(name);
    if (initial != weights_.end() && initial->second == fingerprint(*values)) return;
  }
  try {
    step().tensors.push_back(snapshot_of(role, name, values));
  } catch (const std::system_error& error) {
    no_room_ = error.what();
  }
}

}  // namespace gradparity
