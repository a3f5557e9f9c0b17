#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <span>
#include <vector>

namespace gradparity {

/// Two tensors of one shape and dtype, with any strides. Floating dtypes are fp64, fp32, bf16
/// and fp16; integers of any width and bool are read too. A complex number counts as its two parts.
struct TensorPair {
  const DLTensor* reference = nullptr;
  const DLTensor* other = nullptr;
};

/// Norms and the largest difference leave out each element that is not finite on either side.
/// Norms are good to 2 parts in 10^5 for fp32, bf16 and fp16, and to 1 in 10^12 for other dtypes.
struct Difference {
  bool equal_bits = true;
  uint64_t fingerprint = 0;  ///< Of `other`.
  double error_norm = 0;
  double reference_norm = 0;
  double largest = 0;      ///< Rounded to fp32 for fp32, bf16 and fp16.
  int64_t largest_at = 0;  ///< The first such element, counted in row-major order.
  int64_t non_finite_reference = 0;
  int64_t non_finite_other = 0;

  bool operator==(const Difference&) const = default;
};

/// Compares each pair in one pass. The answer does not depend on `threads`. Throws
/// std::invalid_argument if a pair differs in shape or dtype, has another dtype (float8), or is
/// not in host memory. No thread outlives the call.
std::vector<Difference> compare(std::span<const TensorPair> pairs, int threads = 1);

/// A hash of the elements' bits and of their row-major indices. It does not depend on strides.
/// This and `pack` take any dtype whose elements fill whole bytes, and allocate nothing.
uint64_t fingerprint(const DLTensor& tensor);

/// Bytes that the elements take when packed.
int64_t packed_size(const DLTensor& tensor);

/// Whether they lie in memory in row-major order, with no gaps.
bool is_packed(const DLTensor& tensor);

/// Copies the elements to `destination`, packed in row-major order.
void pack(const DLTensor& tensor, void* destination);

}  // namespace gradparity
