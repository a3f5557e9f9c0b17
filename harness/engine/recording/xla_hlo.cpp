#include "recording/xla_hlo.h"

namespace gradparity {

int64_t count_matmuls(std::string_view hlo) {
  int64_t count = 0;
  // A backend may hand a matmul to its own library, as a custom call.
  for (const std::string_view mark :
       {" dot(", " convolution(", "_target=\"__onednn$matmul", "_target=\"__onednn$convolution",
        "_target=\"__cublas", "_target=\"__cudnn$conv"}) {
    for (size_t at = hlo.find(mark); at != hlo.npos; at = hlo.find(mark, at + 1)) ++count;
  }
  return count;
}

}  // namespace gradparity
