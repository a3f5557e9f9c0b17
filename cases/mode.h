#pragma once

#include <array>
#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "cases/names.h"

namespace gradparity {

enum class Checkpoint {
  as_configured,
  reentrant,
  non_reentrant,
  selective,
  offload,
  deepspeed,
  deepspeed_offload,
  xla,
  bmtrain
};
enum class Precision { fp32, bf16, fp16 };
enum class Backward { outside, inside };
enum class Tuning { full, lora, lora_opendelta, freeze_bottom };
enum class Parallel { none, ddp, ddp_find_unused, ddp_static, fsdp2, zero1, zero2, zero3 };
enum class Step { single, accumulate, two_forwards };

template <>
struct Names<Checkpoint> {
  static constexpr std::string_view what = "checkpoint";
  static constexpr std::array values{"as-configured",     "reentrant", "non-reentrant",
                                     "selective",         "offload",   "deepspeed",
                                     "deepspeed-offload", "xla",       "bmtrain"};
};
template <>
struct Names<Precision> {
  static constexpr std::string_view what = "precision";
  static constexpr std::array values{"fp32", "bf16", "fp16"};
};
template <>
struct Names<Backward> {
  static constexpr std::string_view what = "backward";
  static constexpr std::array values{"outside", "inside"};
};
template <>
struct Names<Tuning> {
  static constexpr std::string_view what = "tuning";
  static constexpr std::array values{"full", "lora", "lora-opendelta", "freeze-bottom"};
};
template <>
struct Names<Parallel> {
  static constexpr std::string_view what = "parallel";
  static constexpr std::array values{"none",  "ddp",   "ddp-find-unused", "ddp-static",
                                     "fsdp2", "zero1", "zero2",           "zero3"};
};
template <>
struct Names<Step> {
  static constexpr std::string_view what = "step";
  static constexpr std::array values{"single", "accumulate", "two-forwards"};
};

/// One value of each axis. A case is a subject in a mode.
struct Mode {
  Checkpoint checkpoint = Checkpoint::reentrant;
  Precision precision = Precision::fp32;
  Backward backward = Backward::outside;
  Tuning tuning = Tuning::full;
  Parallel parallel = Parallel::none;
  Step step = Step::single;

  auto operator<=>(const Mode&) const = default;
};

/// Calls `visit(member of Mode)` for each axis, in the order above.
template <class Visit>
void each_axis(Visit&& visit) {
  visit(&Mode::checkpoint);
  visit(&Mode::precision);
  visit(&Mode::backward);
  visit(&Mode::tuning);
  visit(&Mode::parallel);
  visit(&Mode::step);
}

/// An axis as text, for code that treats all axes alike.
struct AxisValue {
  std::string_view axis;
  std::string_view value;
};
std::vector<AxisValue> axis_values(const Mode& mode);

inline Mode with_checkpoint(Mode mode, Checkpoint checkpoint) {
  mode.checkpoint = checkpoint;
  return mode;
}

/// "reentrant/bf16/outside/lora/none/single"
std::string label(const Mode& mode);

/// Whether the flavour asks for a backward pass of its own inside each region. `as_configured` asks
/// for nothing.
bool is_reentrant(Checkpoint flavour);

}  // namespace gradparity
