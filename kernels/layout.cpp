#include "kernels/layout.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

namespace gradparity::kernels {
namespace {

int widest_unit(int size) { return std::min(size & -size, 8); }

template <int kSize>
void copy_row(const std::byte* from, int64_t step, int64_t count, std::byte* to) {
  const int64_t bytes = count * kSize;
  if (step == kSize && bytes > 128) {
    std::memcpy(to, from, bytes);
    return;
  }
  if (step == kSize && bytes >= 16) {  // Inline copies beat a call for a short row.
    for (int64_t at = 0; at < bytes - 16; at += 16) std::memcpy(to + at, from + at, 16);
    std::memcpy(to + bytes - 16, from + bytes - 16, 16);
    return;
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, from + i * step, kSize);
}

template <int kSize>
void gather_units(const Layout& layout, int64_t first, int64_t count, std::byte* to) {
  const Layout::Axis* axes = layout.axes;
  int64_t place[Layout::kMaxAxes];
  int64_t row = 0;
  for (int axis = 0; axis < layout.rank; ++axis) {
    place[axis] = 0;
    if (first == 0) continue;  // Spares small tensors the divisions.
    place[axis] = first % axes[axis].size;
    first /= axes[axis].size;
    if (axis > 0) row += place[axis] * axes[axis].step;
  }
  const auto [width, step] = axes[0];
  for (int64_t column = place[0];; column = 0) {
    const int64_t run = std::min(count, width - column);
    copy_row<kSize>(layout.data + (row + column * step), step, run, to);
    to += run * kSize;
    count -= run;
    if (count == 0) return;
    for (int axis = 1; axis < layout.rank; ++axis) {
      row += axes[axis].step;
      if (++place[axis] < axes[axis].size) break;
      row -= axes[axis].size * axes[axis].step;
      place[axis] = 0;
    }
  }
}

}  // namespace

int element_size(DLDataType type) {
  const int bits = type.bits * type.lanes;
  if (bits == 0 || bits % 8 != 0) {
    throw std::invalid_argument("tensor elements of " + std::to_string(bits) +
                                " bits do not fill whole bytes");
  }
  return bits / 8;
}

int64_t element_count(const DLTensor& tensor) {
  int64_t bytes = element_size(tensor.dtype);
  int64_t count = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const int64_t size = tensor.shape[axis];
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      throw std::invalid_argument("a tensor cannot have size " + std::to_string(size) +
                                  " on axis " + std::to_string(axis));
    }
    count *= size;
  }
  return count;
}

Layout::Layout(const DLTensor& tensor) : Layout(tensor, widest_unit(element_size(tensor.dtype))) {}

Layout::Layout(const DLTensor& tensor, int unit)
    : data(static_cast<const std::byte*>(tensor.data) + tensor.byte_offset),
      unit_size(unit),
      rank(1) {
  const int size = element_size(tensor.dtype);
  const int parts = size / unit;
  units = element_count(tensor) * parts;
  if (tensor.strides == nullptr || units == 0) {
    axes[0] = {units, unit};
    return;
  }
  axes[0] = {parts, unit};
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    const Axis outer{tensor.shape[axis], tensor.strides[axis] * size};
    Axis& inner = axes[rank - 1];
    if (inner.size == 1) {
      inner = outer;
    } else if (outer.step == inner.size * inner.step) {
      inner.size *= outer.size;
    } else {
      axes[rank++] = outer;
    }
  }
}

void gather(const Layout& layout, int64_t first, int64_t count, std::byte* destination) {
  if (count == 0) return;
  switch (layout.unit_size) {
    case 1:
      return gather_units<1>(layout, first, count, destination);
    case 2:
      return gather_units<2>(layout, first, count, destination);
    case 4:
      return gather_units<4>(layout, first, count, destination);
    default:
      return gather_units<8>(layout, first, count, destination);
  }
}

}  // namespace gradparity::kernels
