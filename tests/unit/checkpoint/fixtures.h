#pragma once

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <gmock/gmock.h>
#include <gradparity/checkpoint.h>

#include <optional>

namespace gradparity::testing {

inline at::Tensor leaf(at::ScalarType dtype = at::kFloat) {
  return at::randn({4, 4}, dtype).set_requires_grad(true);
}

inline Tensors run(std::optional<Flavour> flavour, const RegionFunction& function,
                   const Tensors& inputs) {
  return flavour ? checkpoint(function, inputs, {*flavour}) : function(inputs);
}

inline void expect_equal(const Tensors& actual, const Tensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].defined(), expected[i].defined()) << "tensor " << i;
    EXPECT_TRUE(!actual[i].defined() || actual[i].equal(expected[i])) << "tensor " << i;
  }
}

inline auto throws(const std::string& text) {
  return ::testing::ThrowsMessage<std::exception>(::testing::HasSubstr(text));
}

/// bfloat16 autocast on the CPU.
struct Autocast {
  explicit Autocast(bool enabled) {
    at::autocast::set_autocast_enabled(at::kCPU, enabled);
    at::autocast::increment_nesting();
  }
  ~Autocast() {
    at::autocast::decrement_nesting();
    at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(at::kCPU, false);
  }
};

}  // namespace gradparity::testing
