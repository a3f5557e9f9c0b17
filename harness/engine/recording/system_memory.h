#pragma once

#include <sys/types.h>

#include <cstdint>

namespace gradparity {

/// The bytes that new work can take, within the limit of this container if it has one.
int64_t available_memory();

/// Whether memory is all but gone and this process holds gigabytes of it. It should then be ended,
/// before the system picks another.
bool exhausts_memory(pid_t process);

}  // namespace gradparity
