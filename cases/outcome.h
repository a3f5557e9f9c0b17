#pragma once

#include <array>
#include <string_view>

#include "cases/names.h"

namespace gradparity {

/// In order of precedence: a model has the first status that any of its cases has.
enum class Status { fail, error, inconclusive, pass, unsupported };

template <>
struct Names<Status> {
  static constexpr std::string_view what = "status";
  static constexpr std::array values{"fail", "error", "inconclusive", "pass", "unsupported"};
};

enum class Kind {
  missing_grad,
  wrong_grad,
  wrong_loss,
  state_drift,
  crash,
  ineffective,
  mode_ignored
};

template <>
struct Names<Kind> {
  static constexpr std::string_view what = "kind of finding";
  static constexpr std::array values{"missing_grad", "wrong_grad",  "wrong_loss",  "state_drift",
                                     "crash",        "ineffective", "mode_ignored"};
};

}  // namespace gradparity
