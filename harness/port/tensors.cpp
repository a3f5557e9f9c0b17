#include "port/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "kernels/compare.h"
#include "recording/recorder.h"
#include "recording/spill_file.h"
#include "recording/weight_update.h"

namespace gradparity::port {

const Snapshot* named(std::span<const Snapshot> tensors, const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &Snapshot::name);
  return found == tensors.end() ? nullptr : &*found;
}

int64_t elements(const Snapshot& tensor) {
  return std::ranges::fold_left(tensor.shape, int64_t{1}, std::multiplies());
}

std::vector<int64_t> squeezed(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

Snapshot stored(Role role, const std::string& name, const DLTensor& values) {
  Snapshot snapshot = snapshot_of(role, name, &values);
  spill_file::adopt_tensor(snapshot);
  return snapshot;
}

Snapshot transposed(const Snapshot& matrix) {
  if (!matrix.present) return matrix;
  std::vector<int64_t> shape = squeezed(matrix.shape);
  std::array<int64_t, 2> strides{1, shape.at(1)};
  std::ranges::reverse(shape);
  DLTensor view = matrix.view();
  view.ndim = 2;
  view.shape = shape.data();
  view.strides = strides.data();
  Snapshot result = stored(matrix.role, matrix.name, view);
  spill_file::release(matrix.stored.get(), packed_size(view));
  return result;
}

Snapshot moved(const Snapshot& weight, uint64_t seed) {
  DLTensor view = weight.view();
  std::string bytes(static_cast<const char*>(view.data), packed_size(view));
  spill_file::release(weight.stored.get(), std::ssize(bytes));
  view.data = bytes.data();
  move_weight(view, seed);
  return stored(weight.role, weight.name, view);
}

std::span<const int64_t> integers(const Snapshot& tensor) {
  return {static_cast<const int64_t*>(tensor.view().data), static_cast<size_t>(elements(tensor))};
}

std::string describe_shape(const Snapshot& port, const Snapshot& reference) {
  return fmt::format("{}: the port has [{}], the reference [{}]", port.name,
                     fmt::join(port.shape, ", "), fmt::join(reference.shape, ", "));
}

}  // namespace gradparity::port
