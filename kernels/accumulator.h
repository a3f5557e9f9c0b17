#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/element.h"
#include "kernels/hash.h"
#include "kernels/portable.h"

namespace gradparity::kernels {

/// A sum of squares over the whole range of double. Very small and very large values are scaled by
/// a power of two and kept apart (Blue's method), so partial sums merge by plain addition.
struct SquareSum {
  static constexpr double kSmall = 0x1p-450;
  static constexpr double kLarge = 0x1p450;
  static constexpr double kUp = 0x1p600;
  static constexpr double kDown = 0x1p-600;

  double small = 0;
  double medium = 0;
  double large = 0;

  /// `size` is not negative. `kWide` says that it may lie outside the range of fp32.
  template <bool kWide>
  GRADPARITY_SHARED void add(double size) {
    if (kWide && size > kLarge) {
      large += (size * kDown) * (size * kDown);
    } else if (kWide && size < kSmall) {
      small += (size * kUp) * (size * kUp);
    } else {
      medium += size * size;
    }
  }

  GRADPARITY_SHARED void merge(const SquareSum& other) {
    small += other.small;
    medium += other.medium;
    large += other.large;
  }

  double root() const {
    if (small == 0 && large == 0) return std::sqrt(medium);
    return std::hypot(std::hypot(std::sqrt(small) * kDown, std::sqrt(medium)),
                      std::sqrt(large) * kUp);
  }
};

/// The partial result of a comparison, shared by the CPU and CUDA kernels.
struct DiffAccumulator {
  uint64_t changed_bits = 0;
  uint64_t hash = 0;
  SquareSum error;
  SquareSum reference;
  double largest = 0;
  int64_t largest_at = 0;
  int64_t non_finite_reference = 0;
  int64_t non_finite_other = 0;

  /// Takes the `place`th 64-bit word of each packed tensor.
  GRADPARITY_SHARED void add_words(uint64_t reference_word, uint64_t other_word, int64_t place) {
    changed_bits |= reference_word ^ other_word;
    hash += mix(other_word, key_of(place));
  }

  /// Takes the `place`th element of each tensor. `place` must increase from call to call.
  template <class T>
  GRADPARITY_SHARED void add_values(T reference_value, T other_value, int64_t place) {
    const bool reference_finite = std::isfinite(widen(reference_value));
    const bool other_finite = std::isfinite(widen(other_value));
    if (!reference_finite || !other_finite) {
      non_finite_reference += reference_finite ? 0 : 1;
      non_finite_other += other_finite ? 0 : 1;
      return;
    }
    const double gap = distance(reference_value, other_value);
    reference.add<std::is_same_v<T, double>>(std::fabs(widen(reference_value)));
    error.add<std::is_same_v<T, double>>(gap);
    add_gap(gap, place);
  }

  /// The same for an element that has the same bits in both.
  template <class T>
  GRADPARITY_SHARED void add_equal(T value) {
    if (std::isfinite(widen(value))) {
      reference.add<std::is_same_v<T, double>>(std::fabs(widen(value)));
    } else {
      ++non_finite_reference;
      ++non_finite_other;
    }
  }

  GRADPARITY_SHARED void add_gap(double gap, int64_t place) {
    if (gap > largest) {
      largest = gap;
      largest_at = place;
    }
  }

  /// Only the rounding of the sums depends on the order of merges.
  GRADPARITY_SHARED void merge(const DiffAccumulator& other) {
    changed_bits |= other.changed_bits;
    hash += other.hash;
    error.merge(other.error);
    reference.merge(other.reference);
    if (other.largest == largest && other.largest_at < largest_at) largest_at = other.largest_at;
    add_gap(other.largest, other.largest_at);
    non_finite_reference += other.non_finite_reference;
    non_finite_other += other.non_finite_other;
  }
};

}  // namespace gradparity::kernels
