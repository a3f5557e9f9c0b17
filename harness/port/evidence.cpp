#include "port/evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <random>

namespace gradparity::port {
namespace {

constexpr int kJitterTrials = 3;

/// Moves each float32 element to a neighbouring value, or leaves it.
void round_otherwise(Snapshot& tensor, std::mt19937& random) {
  if (!tensor.floating() || tensor.type.bits != 32) return;
  for (size_t at = 0; at < tensor.bytes.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &tensor.bytes[at], sizeof value);
    value = static_cast<float>(value * (1 + 0x1p-23 * (random() * 0x1p-31 - 1)));
    std::memcpy(&tensor.bytes[at], &value, sizeof value);
  }
}

/// Null unless `seen` took the same way through its modules as `plain` up to there.
const Boundary* boundary_like(const Evaluation& seen, const Evaluation& plain, size_t index) {
  const bool same = index < seen.boundaries.size() &&
                    seen.boundaries[index].module == plain.boundaries[index].module;
  return same ? &seen.boundaries[index] : nullptr;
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
  read();
  if (!any(DifferenceClass::vanishes)) return;
  widen(reference_side, "reference", wide_reference_);
  if (!wide_reference_.outputs.empty()) widen(port_side, "port", wide_port_);
  read();
  if (!any(DifferenceClass::doubtful) && !wide_reference_.outputs.empty()) return;
  jitter(reference_side);
  read();
}

bool Evidence::any(DifferenceClass least) const {
  return std::ranges::any_of(
      readings, [&](const TensorVerdict& one) { return one.difference_class >= least; });
}

std::vector<const Snapshot*> Evidence::compared(const Evaluation& seen,
                                                std::string Pair::*side) const {
  std::vector<const Snapshot*> all;
  all.reserve(jitter_.size());
  for (const Pair& one : outputs_) all.push_back(named(seen.outputs, one.*side));
  for (const Pair& one : gradients_) all.push_back(named(seen.gradients, one.*side));
  return all;
}

void Evidence::read() {
  const auto ours = compared(port, &Pair::port);
  const auto theirs = compared(reference, &Pair::reference);
  const auto wide_ours = compared(wide_port_, &Pair::port);
  const auto wide_theirs = compared(wide_reference_, &Pair::reference);
  double largest_gradient = 0;
  for (const Snapshot& one : reference.gradients) {
    largest_gradient = std::max(largest_gradient, one.norm);
  }
  readings.clear();
  for (size_t i = 0; i < ours.size(); ++i) {
    const bool output = i < outputs_.size();
    const Key key = output ? Key{Role::loss, outputs_[i].port}
                           : Key{Role::gradient, gradients_[i - outputs_.size()].port};
    readings.push_back(
        classify_difference(key, {theirs[i], ours[i], wide_theirs[i], wide_ours[i], jitter_[i]},
                            output ? 0 : largest_gradient));
  }
}

void Evidence::widen(Prepared& side, const char* name, Evaluation& wide) {
  side.given.float64 = true;
  wide = side.side(side.given);
  side.given.float64 = false;
  if (!wide.failure) return;
  notes.push_back(
      fmt::format("the {} does not run in float64, so the smallest faults may go unseen: {}", name,
                  wide.failure->message));
  wide = {};
}

void Evidence::jitter(Prepared& reference_side) {
  const auto plain = compared(reference, &Pair::reference);
  const auto keep_largest = [](double& largest, const Snapshot* before, const Snapshot* after) {
    largest = std::max(largest, difference({}, before, after).difference.error_norm);
  };
  std::mt19937 random(0);
  for (int trial = 0; trial < kJitterTrials; ++trial) {
    Given given = reference_side.given;
    for (Snapshot& one : given.weights) round_otherwise(one, random);
    const Evaluation seen = reference_side.side(given);
    const auto moved = compared(seen, &Pair::reference);
    for (size_t i = 0; i < plain.size(); ++i) keep_largest(jitter_[i], plain[i], moved[i]);
    for (size_t i = 0; i < reference.boundaries.size(); ++i) {
      const Boundary* other = boundary_like(seen, reference, i);
      if (other == nullptr) break;
      keep_largest(value_jitter_[i], &reference.boundaries[i].value, &other->value);
      keep_largest(gradient_jitter_[i], &reference.boundaries[i].gradient, &other->gradient);
    }
  }
}

std::vector<Edge> Evidence::edges(bool backward, const Renames& rename,
                                  const std::vector<std::string>& blocks) const {
  // A module's calls correspond in their order.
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
    const auto reading = [&](Snapshot Boundary::*part, double jitter) {
      const auto of = [&](const Boundary* one) { return one == nullptr ? nullptr : &(one->*part); };
      return classify_difference(
          {}, {of(&other), of(&own), of(boundary_like(wide_reference_, reference, j)),
               of(boundary_like(wide_port_, port, i)), jitter});
    };
    const TensorVerdict value = reading(&Boundary::value, value_jitter_[j]);
    if (!backward) edge.reading = value;
    // Gradients of different things cannot be expected to agree.
    if (backward && value.difference_class != DifferenceClass::fault)
      edge.reading = reading(&Boundary::gradient, gradient_jitter_[j]);
  }
  if (backward) std::ranges::reverse(all);
  return all;
}

}  // namespace gradparity::port
