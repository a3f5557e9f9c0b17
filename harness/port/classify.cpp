#include "port/classify.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "port/pairing.h"
#include "recording/thresholds.h"

namespace gradparity::port {
namespace {

using namespace thresholds;

bool present(const Snapshot* one) { return one != nullptr && one->present; }

Snapshot widened(const Snapshot& one) {
  Snapshot wide{one.role, one.name, true, {kDLFloat, 64, 1}, one.shape};
  wide.norm = one.norm;
  wide.non_finite = one.non_finite;
  wide.bytes.resize(2 * one.bytes.size());
  for (size_t at = 0; at < one.bytes.size(); at += sizeof(float)) {
    float narrow = 0;
    std::memcpy(&narrow, &one.bytes[at], sizeof narrow);
    const double value = narrow;
    std::memcpy(&wide.bytes[2 * at], &value, sizeof value);
  }
  return wide;
}

/// A gradient of zeros and no gradient at all leave a parameter where it is.
bool zero_or_absent(const Snapshot* one) {
  return !present(one) || (one->norm == 0 && one->non_finite == 0);
}

}  // namespace

Delta difference(const Key& key, const Snapshot* reference, const Snapshot* other) {
  if (!present(reference) || !present(other) || elements(*reference) != elements(*other)) {
    return relate(key, reference, other);
  }
  if (reference->type.bits < other->type.bits) {
    const Snapshot wide = widened(*reference);
    return difference(key, &wide, other);
  }
  if (reference->type.bits == other->type.bits && reference->shape == other->shape) {
    return relate(key, reference, other);
  }
  Snapshot alike = reference->type.bits > other->type.bits ? widened(*other) : *other;
  alike.shape = reference->shape;
  return relate(key, reference, &alike);
}

TensorVerdict classify_difference(const Key& key, const Samples& samples, double scale) {
  // Like state, an output may hold infinities on purpose, and they must be in the same places.
  Delta plain = difference({key.role == Role::gradient ? key.role : Role::buffer},
                           samples.reference, samples.port);
  plain.key = key;
  if (plain.relation == Relation::equal || plain.relation == Relation::unused)
    return {DifferenceClass::equal, plain};
  if (plain.relation == Relation::missing || plain.relation == Relation::appeared) {
    if (zero_or_absent(samples.reference) && zero_or_absent(samples.port)) {
      return {DifferenceClass::equal, {key, Relation::unused}};
    }
  }
  if (plain.relation != Relation::differs) return {DifferenceClass::fault, plain};

  const bool exact = present(samples.wide_reference);
  const Snapshot* truth = exact ? samples.wide_reference : samples.reference;
  double own = exact ? difference(key, truth, samples.reference).difference.error_norm : 0;
  if (!exact || elements(*truth) < kFewElements) own = std::max(own, samples.jitter);
  const Delta narrow = exact ? difference(key, truth, samples.port) : plain;
  const double size = narrow.difference.reference_norm;
  // Where terms cancel, as in a key bias, only the rounding itself shows how large they were.
  const double noise = std::max(own, kFloat32Roundoff * size);

  const bool both_wide = exact && present(samples.wide_port);
  const Delta finest = both_wide ? difference(key, truth, samples.wide_port) : narrow;
  const double error =
      finest.relation == Relation::not_finite ? HUGE_VAL : finest.difference.error_norm;
  if (both_wide && error > kWidestMargin * noise) {
    return {DifferenceClass::fault, finest, "the difference remains in float64"};
  }
  // Another algorithm may well round worse than the reference's, but not by this much.
  if (narrow.difference.error_norm > kWidestMargin * kWidestMargin * noise) {
    return {DifferenceClass::fault, narrow,
            "the difference is far larger than the reference's own rounding"};
  }
  if (both_wide && error <= kVanished * noise / kFloat32Roundoff)
    return {DifferenceClass::vanishes, plain};
  const bool small = error <= kWidestMargin * noise &&
                     error <= std::sqrt(kFloat32Roundoff) * std::max(scale, size);
  return {small ? DifferenceClass::rounding : DifferenceClass::doubtful, finest};
}

}  // namespace gradparity::port
