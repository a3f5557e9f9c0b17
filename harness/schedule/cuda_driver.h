#pragma once

namespace gradparity {

/// Whether anything in this process has started CUDA's driver, so that no fork can use a GPU.
/// Asking does not start it.
bool cuda_has_started();

}  // namespace gradparity
