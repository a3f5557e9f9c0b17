#pragma once

#include <array>
#include <string>
#include <string_view>

#include "cases/names.h"

namespace gradparity {

/// Each has a row in causes.cpp, in this order. `unknown` stays the last.
enum class Cause {
  frozen_inputs,
  hidden_tensor,
  rng_not_replayed,
  state_mutated,
  context_lost,
  thread_local_lost,
  late_binding,
  autocast_not_restored,
  autocast_cache,
  inplace_edit,
  leaf_edited,
  custom_function,
  activations_retained,
  reentrant_grad,
  grad_mode,
  unused_output,
  early_stop,
  selective_policy,
  saved_tensor_hooks,
  func_transform,
  backward_in_region,
  different_path,
  cache_dropped,
  switch_ignored,
  switch_raises,
  flavour_ignored,
  reduced_twice,
  unused_search,
  device_unknown,
  recomputation_removed,
  recompiled,
  compiled_only,
  port_differs,
  unknown
};

template <>
struct Names<Cause> {
  static constexpr std::string_view what = "cause";
  static const std::array<const char*, static_cast<size_t>(Cause::unknown) + 1> values;
};

/// One entry of the catalogue.
struct CauseEntry {
  Cause value;
  const char* id;  ///< Stored in reports and expectations, so it must never change.
  std::string_view title;
  std::string_view mechanism;
  std::string_view remedy;
  std::string_view code;  ///< The remedy as the code to write.
};

const CauseEntry& entry(Cause cause);

/// One entry for the terminal.
std::string explain(Cause cause);

/// The whole catalogue as the page docs/causes.md.
std::string catalogue_markdown();

}  // namespace gradparity
