#pragma once

#include <cstdint>
#include <string_view>

namespace gradparity {

/// The matmuls and convolutions in the text of an HLO module.
int64_t count_matmuls(std::string_view hlo);

}  // namespace gradparity
