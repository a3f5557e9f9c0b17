#pragma once

#include <optional>
#include <string>

#include "recording/observation.h"

namespace gradparity {

/// A region that backward reached, and whose outputs got only zeros in every step and on every
/// rank: "the region around blocks.1". Any fault in it would be multiplied by zero.
std::optional<std::string> region_without_signal(const Run& checkpointed);

/// Why equal gradients would prove nothing for this pair, or nothing if they would.
std::optional<std::string> lack_of_signal(const Run& control, const Run& checkpointed);

}  // namespace gradparity
