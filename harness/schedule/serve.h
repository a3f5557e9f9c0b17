#pragma once

#include "recording/host.h"

namespace gradparity {

/// Makes this process a warm parent: it obeys the scheduler on the socket `fd` until that closes.
void serve(Host& host, int fd);

}  // namespace gradparity
