#pragma once

#include <span>
#include <string>

#include "recording/observation.h"

namespace gradparity::port {

/// One tensor, by its name on each side.
struct Pair {
  std::string port;
  std::string reference;
  bool transposed = false;  ///< It is a matrix, and the port keeps it the other way round.
};

/// Null if there is none.
const Snapshot* named(std::span<const Snapshot> tensors, const std::string& name);

int64_t elements(const Snapshot& tensor);

/// Without its axes of size 1.
std::vector<int64_t> squeezed(std::vector<int64_t> shape);

Snapshot transposed(const Snapshot& matrix);

/// As an optimizer's step might leave it.
Snapshot moved(const Snapshot& weight, uint64_t seed);

/// Of int64 values.
std::span<const int64_t> integers(const Snapshot& tensor);

/// A snapshot that this process makes, and whose large values it keeps in the spill file.
Snapshot stored(Role role, const std::string& name, const DLTensor& values);

/// "NAME: the port has [64, 32], the reference [32, 64]"
std::string describe_shape(const Snapshot& port, const Snapshot& reference);

}  // namespace gradparity::port
