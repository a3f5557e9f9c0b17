#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

namespace gradparity {

/// Null for None. The capsule stays unconsumed, so it frees the tensor when Python drops it.
inline const DLTensor* tensor(nanobind::handle capsule) {
  if (capsule.is_none()) return nullptr;
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (managed == nullptr) throw nanobind::python_error();
  return &static_cast<const DLManagedTensor*>(managed)->dl_tensor;
}

}  // namespace gradparity
