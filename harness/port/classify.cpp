#include "port/classify.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "port/pairing.h"
#include "recording/thresholds.h"

namespace gradparity::port {
namespace {

using namespace thresholds;

bool present(const Snapshot* tensor) { return tensor != nullptr && tensor->present; }

Snapshot to_float64(const Snapshot& tensor) {
  Snapshot result{tensor.role, tensor.name, true, {kDLFloat, 64, 1}, tensor.shape};
  result.norm = tensor.norm;
  result.non_finite = tensor.non_finite;
  result.bytes.resize(2 * tensor.bytes.size());
  for (size_t at = 0; at < tensor.bytes.size(); at += sizeof(float)) {
    float element = 0;
    std::memcpy(&element, &tensor.bytes[at], sizeof element);
    const double value = element;
    std::memcpy(&result.bytes[2 * at], &value, sizeof value);
  }
  return result;
}

/// A zero gradient and a missing one count as equal, since neither changes the parameter.
bool zero_or_absent(const Snapshot* tensor) {
  return !present(tensor) || (tensor->norm == 0 && tensor->non_finite == 0);
}

}  // namespace

Delta difference(const Key& key, const Snapshot* reference, const Snapshot* other) {
  if (!present(reference) || !present(other) || elements(*reference) != elements(*other)) {
    return relate(key, reference, other);
  }
  if (reference->type.bits < other->type.bits) {
    const Snapshot converted = to_float64(*reference);
    return difference(key, &converted, other);
  }
  if (reference->type.bits == other->type.bits && reference->shape == other->shape) {
    return relate(key, reference, other);
  }
  Snapshot converted = reference->type.bits > other->type.bits ? to_float64(*other) : *other;
  converted.shape = reference->shape;
  return relate(key, reference, &converted);
}

TensorVerdict classify_difference(const Key& key, const Samples& samples, double scale) {
  // An output may hold infinities on purpose, such as masked logits. It is compared as a buffer is,
  // which allows them if both sides have them at the same indices.
  Delta direct = difference({key.role == Role::gradient ? key.role : Role::buffer},
                            samples.reference, samples.port);
  direct.key = key;
  if (direct.relation == Relation::equal || direct.relation == Relation::unused)
    return {DifferenceClass::equal, direct};
  if (direct.relation == Relation::missing || direct.relation == Relation::appeared) {
    if (zero_or_absent(samples.reference) && zero_or_absent(samples.port)) {
      return {DifferenceClass::equal, {key, Relation::unused}};
    }
  }
  if (direct.relation != Relation::differs) return {DifferenceClass::fault, direct};

  const bool has_fp64 = present(samples.reference_fp64);
  const Snapshot* truth = has_fp64 ? samples.reference_fp64 : samples.reference;
  double own_error = has_fp64 ? difference(key, truth, samples.reference).difference.error_norm : 0;
  if (!has_fp64 || elements(*truth) < kFewElements) own_error = std::max(own_error, samples.jitter);
  const Delta port_error = has_fp64 ? difference(key, truth, samples.port) : direct;
  const double size = port_error.difference.reference_norm;
  // The norm alone understates the noise where large terms cancel, as in a key bias's gradient.
  const double noise = std::max(own_error, kFloat32Roundoff * size);

  const bool both_fp64 = has_fp64 && present(samples.port_fp64);
  const Delta most_precise = both_fp64 ? difference(key, truth, samples.port_fp64) : port_error;
  const double error =
      most_precise.relation == Relation::not_finite ? HUGE_VAL : most_precise.difference.error_norm;
  if (both_fp64 && error > kWidestMargin * noise) {
    return {DifferenceClass::fault, most_precise, "the difference remains in float64"};
  }
  // The port's algorithm may round worse than the reference's, so this margin is squared.
  if (port_error.difference.error_norm > kWidestMargin * kWidestMargin * noise) {
    return {DifferenceClass::fault, port_error,
            "the difference is far larger than the reference's own rounding"};
  }
  if (both_fp64 && error <= kVanished * noise / kFloat32Roundoff)
    return {DifferenceClass::vanishes, direct};
  const bool small = error <= kWidestMargin * noise &&
                     error <= std::sqrt(kFloat32Roundoff) * std::max(scale, size);
  return {small ? DifferenceClass::rounding : DifferenceClass::undecided, most_precise};
}

}  // namespace gradparity::port
