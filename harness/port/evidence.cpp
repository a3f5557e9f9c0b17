#include "port/evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <random>

namespace gradparity::port {
namespace {

constexpr int kJitterTrials = 3;

/// Moves each float32 element to a neighbouring value, or leaves it.
void perturb_rounding(Snapshot& tensor, std::mt19937& random) {
  if (!tensor.floating() || tensor.type.bits != 32) return;
  for (size_t at = 0; at < tensor.bytes.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &tensor.bytes[at], sizeof value);
    value = static_cast<float>(value * (1 + 0x1p-23 * (random() * 0x1p-31 - 1)));
    std::memcpy(&tensor.bytes[at], &value, sizeof value);
  }
}

/// The boundary at `index`, or null unless it is of the same module as in `baseline`.
const Boundary* matching_boundary(const Evaluation& run, const Evaluation& baseline, size_t index) {
  const bool same = index < run.boundaries.size() &&
                    run.boundaries[index].module == baseline.boundaries[index].module;
  return same ? &run.boundaries[index] : nullptr;
}

}  // namespace

Evidence::Evidence(Prepared port_side, Prepared reference_side, std::vector<Pair> outputs,
                   std::vector<Pair> gradients)
    : port(port_side.side(port_side.given)),
      reference(reference_side.side(reference_side.given)),
      outputs_(std::move(outputs)),
      gradients_(std::move(gradients)),
      jitter_(outputs_.size() + gradients_.size()),
      value_jitter_(reference.boundaries.size()),
      gradient_jitter_(reference.boundaries.size()) {
  if (port.failure || reference.failure) return;
  classify_all();
  if (!any_at_least(DifferenceClass::vanishes)) return;
  run_in_float64(reference_side, "reference", reference_fp64_);
  if (!reference_fp64_.outputs.empty()) run_in_float64(port_side, "port", port_fp64_);
  classify_all();
  if (!any_at_least(DifferenceClass::undecided) && !reference_fp64_.outputs.empty()) return;
  measure_jitter(reference_side);
  classify_all();
}

bool Evidence::any_at_least(DifferenceClass lowest) const {
  return std::ranges::any_of(
      verdicts, [&](const TensorVerdict& verdict) { return verdict.difference_class >= lowest; });
}

std::vector<const Snapshot*> Evidence::compared(const Evaluation& run,
                                                std::string Pair::*side) const {
  std::vector<const Snapshot*> all;
  all.reserve(jitter_.size());
  for (const Pair& pair : outputs_) all.push_back(named(run.outputs, pair.*side));
  for (const Pair& pair : gradients_) all.push_back(named(run.gradients, pair.*side));
  return all;
}

void Evidence::classify_all() {
  const auto ours = compared(port, &Pair::port);
  const auto theirs = compared(reference, &Pair::reference);
  const auto ours_fp64 = compared(port_fp64_, &Pair::port);
  const auto theirs_fp64 = compared(reference_fp64_, &Pair::reference);
  double largest_gradient = 0;
  for (const Snapshot& gradient : reference.gradients) {
    largest_gradient = std::max(largest_gradient, gradient.norm);
  }
  verdicts.clear();
  for (size_t i = 0; i < ours.size(); ++i) {
    const bool output = i < outputs_.size();
    const Key key = output ? Key{Role::loss, outputs_[i].port}
                           : Key{Role::gradient, gradients_[i - outputs_.size()].port};
    verdicts.push_back(
        classify_difference(key, {theirs[i], ours[i], theirs_fp64[i], ours_fp64[i], jitter_[i]},
                            output ? 0 : largest_gradient));
  }
}

void Evidence::run_in_float64(Prepared& side, const char* name, Evaluation& result) {
  side.given.float64 = true;
  result = side.side(side.given);
  side.given.float64 = false;
  if (!result.failure) return;
  notes.push_back(
      fmt::format("the {} does not run in float64, so the smallest faults may go unseen: {}", name,
                  result.failure->message));
  result = {};
}

void Evidence::measure_jitter(Prepared& reference_side) {
  const auto baseline = compared(reference, &Pair::reference);
  const auto keep_largest = [](double& largest, const Snapshot* before, const Snapshot* after) {
    largest = std::max(largest, difference({}, before, after).difference.error_norm);
  };
  std::mt19937 random(0);
  for (int trial = 0; trial < kJitterTrials; ++trial) {
    Given given = reference_side.given;
    for (Snapshot& weight : given.weights) perturb_rounding(weight, random);
    const Evaluation run = reference_side.side(given);
    const auto moved = compared(run, &Pair::reference);
    for (size_t i = 0; i < baseline.size(); ++i) keep_largest(jitter_[i], baseline[i], moved[i]);
    for (size_t i = 0; i < reference.boundaries.size(); ++i) {
      const Boundary* other = matching_boundary(run, reference, i);
      if (other == nullptr) break;
      keep_largest(value_jitter_[i], &reference.boundaries[i].value, &other->value);
      keep_largest(gradient_jitter_[i], &reference.boundaries[i].gradient, &other->gradient);
    }
  }
}

std::vector<Edge> Evidence::edges(bool backward, const Renames& rename,
                                  const std::vector<std::string>& blocks) const {
  // The nth call of a module in the port is paired with its nth call in the reference.
  std::multimap<std::pair<std::string, bool>, size_t> unmatched;
  for (size_t j = 0; j < reference.boundaries.size(); ++j) {
    unmatched.emplace(std::pair{reference.boundaries[j].module, reference.boundaries[j].entering},
                      j);
  }
  std::vector<Edge> all;
  for (size_t i = 0; i < port.boundaries.size(); ++i) {
    const Boundary& own = port.boundaries[i];
    Edge& edge = all.emplace_back(
        Edge{own.module, own.entering != backward, std::ranges::count(blocks, own.module) > 0});
    const auto [first, last] = unmatched.equal_range({rename(own.module), own.entering});
    if (first == last) continue;
    const size_t j = unmatched.extract(first).mapped();
    const Boundary& other = reference.boundaries[j];
    if (!own.value.present || !other.value.present || elements(own.value) != elements(other.value))
      continue;
    const auto classify = [&](Snapshot Boundary::*part, double jitter) {
      const auto of = [&](const Boundary* at) { return at == nullptr ? nullptr : &(at->*part); };
      return classify_difference(
          {}, {of(&other), of(&own), of(matching_boundary(reference_fp64_, reference, j)),
               of(matching_boundary(port_fp64_, port, i)), jitter});
    };
    const TensorVerdict value = classify(&Boundary::value, value_jitter_[j]);
    if (!backward) edge.verdict = value;
    // Gradients are compared only where the forward values agree.
    if (backward && value.difference_class != DifferenceClass::fault)
      edge.verdict = classify(&Boundary::gradient, gradient_jitter_[j]);
  }
  if (backward) std::ranges::reverse(all);
  return all;
}

}  // namespace gradparity::port
