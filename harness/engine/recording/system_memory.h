#pragma once

#include <sys/types.h>

#include <cstdint>

namespace gradparity {

/// The bytes that new work can take, within the limit of this container if it has one.
int64_t available_memory();

/// Whether memory is nearly exhausted and `process` holds gigabytes of it. It should then be ended,
/// before the OOM killer picks another process.
bool exhausts_memory(pid_t process);

}  // namespace gradparity
