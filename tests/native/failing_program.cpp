#include <gradparity/gtest.h>

GRADPARITY_TESTS(frozen_inputs, {{"checkpoint", "reentrant,non-reentrant,selective"},
                                 {"precision", "fp32"},
                                 {"tuning", "full"},
                                 {"parallel", "none"}});
GRADPARITY_TESTS(never_checkpoints);
GRADPARITY_TESTS(healthy_dropout, {{"precision", "fp23"}});
GRADPARITY_TESTS(frozen_input, {{"checkpoint", "offload"},
                                {"precision", "fp32"},
                                {"tuning", "full"},
                                {"parallel", "none"}});
GRADPARITY_PORT_TEST(healthy_dropout, "live:healthy_dropout");
GRADPARITY_PORT_TEST(frozen_inputs, "native:llama");
