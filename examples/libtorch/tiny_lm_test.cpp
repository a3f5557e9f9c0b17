#include <gradparity/gtest.h>

// One test for each case. Without the axes, it is the default matrix.
GRADPARITY_TESTS(tiny_lm,
                 {{"checkpoint", "reentrant,non-reentrant,offload"}, {"precision", "fp32"}});
