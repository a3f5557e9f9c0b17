#pragma once

#include <gmock/gmock.h>

#include "recording/recorder.h"

namespace gradparity::port {

template <class Element>
Snapshot tensor(std::vector<Element> values, const std::string& name = "",
                Role role = Role::weight) {
  int64_t size = std::ssize(values);
  const DLDataType type{std::is_integral_v<Element> ? kDLInt : kDLFloat, 8 * sizeof(Element), 1};
  const DLTensor view{values.data(), {kDLCPU, 0}, 1, type, &size, nullptr, 0};
  return snapshot_of(role, name, &view);
}

inline auto refused(const std::string& text) {
  return ::testing::ThrowsMessage<UsageError>(::testing::HasSubstr(text));
}

}  // namespace gradparity::port
