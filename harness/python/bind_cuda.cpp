#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "capsule.h"
#include "kernels/cuda/compare.h"

namespace nb = nanobind;

NB_MODULE(_cuda, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace gradparity;
  // For each pair of DLPack capsules: equal bits, the second's fingerprint, and the error's norm.
  module.def("compare", [](const std::vector<std::tuple<nb::object, nb::object>>& capsules,
                           uintptr_t stream) {
    std::vector<TensorPair> pairs;
    pairs.reserve(capsules.size());
    for (const auto& [reference, other] : capsules)
      pairs.push_back({tensor(reference), tensor(other)});
    std::vector<std::tuple<bool, uint64_t, double>> results;
    for (const Difference& difference :
         compare_cuda(pairs, reinterpret_cast<CUstream_st*>(stream))) {
      results.emplace_back(difference.equal_bits, difference.fingerprint, difference.error_norm);
    }
    return results;
  });
}
