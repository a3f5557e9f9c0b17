#pragma once

#include <string>
#include <vector>

#include "cases/matrix.h"
#include "cases/request.h"

namespace gradparity {

/// The requests for a subject that is no suite. A known failure or a DeepSpeed config supplies the
/// axes that the user left out. Throws UsageError.
std::vector<Request> requests_for(const std::string& subject, const Axes& axes,
                                  const Options& options);

/// Records which axes of the request's modes the user left out.
void mark_defaulted(Request& request, const Axes& given);

/// What a subject brings with it, as far as that changes its default cases.
struct Configuration {
  bool checkpointing_on = false;  ///< It arrives with checkpointing on, by any means.
  /// gradparity turns checkpointing on when a variant is asked for. Where this is false, the
  /// subject's own regions are given that variant and nothing is added to them.
  bool needs_enabling = true;
  bool has_adapters = false;
  bool makes_process_group = false;  ///< So it has ranks, and sharding, of its own.

  auto operator<=>(const Configuration&) const = default;
  void serialize(auto& archive) {
    archive(checkpointing_on, needs_enabling, has_adapters, makes_process_group);
  }
};

/// The request's modes once its subject is known. By default a subject with checkpointing on is
/// checked as configured, one with adapters of its own gets no LoRA cases, and one with ranks of
/// its own gets neither those nor a wrapper.
std::vector<Mode> modes_for(const Request& request, const Configuration& subject);

}  // namespace gradparity
