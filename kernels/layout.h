#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>

namespace gradparity::kernels {

/// Where a tensor's bytes lie, as a row-major sequence of units. Axes that are contiguous with each
/// other are joined and axes of one element are dropped, so a packed tensor has a single axis.
struct Layout {
  struct Axis {
    int64_t size;
    int64_t step;  ///< In bytes.
  };
  /// Enough for any tensor: each axis has at least 2 elements, and their count fits in 63 bits.
  static constexpr int kMaxAxes = 64;

  const std::byte* data;
  int64_t units;
  int unit_size;
  int rank;             ///< At least 1.
  Axis axes[kMaxAxes];  ///< Innermost first. Those past `rank` are not set.

  Layout() = default;
  /// A unit is the largest of 8, 4, 2 and 1 bytes that divides an element.
  explicit Layout(const DLTensor& tensor);
  /// `unit` must divide the size of an element.
  Layout(const DLTensor& tensor, int unit);

  constexpr bool packed() const { return rank == 1 && axes[0].step == unit_size; }
};

/// Throws std::invalid_argument if elements do not fill whole bytes.
int element_size(DLDataType type);

/// Throws std::invalid_argument if a size is negative or the count overflows.
int64_t element_count(const DLTensor& tensor);

/// Copies `count` units, from the row-major place `first` on.
void gather(const Layout& layout, int64_t first, int64_t count, std::byte* destination);

/// Those units, packed: in place if they already are, or else gathered into `spare`.
inline const std::byte* packed_units(const Layout& layout, int64_t first, int64_t count,
                                     std::byte* spare) {
  if (layout.packed()) return layout.data + first * layout.unit_size;
  gather(layout, first, count, spare);
  return spare;
}

}  // namespace gradparity::kernels
