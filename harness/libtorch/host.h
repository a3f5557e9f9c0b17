#pragma once

#include <string>

namespace gradparity::native {

/// Starts the name of a subject that is registered in this program itself.
inline const std::string kLinked = "live:";

/// Why a subject that never checkpoints is unsupported.
inline constexpr const char* kNoRegions =
    "the subject has no enable_checkpointing, and never calls gradparity::checkpoint";

/// Makes this process the warm parent for LibTorch subjects, on the scheduler's socket `fd`.
void serve_subjects(int fd);

}  // namespace gradparity::native
