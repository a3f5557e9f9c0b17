#pragma once

#include "exchange.h"
#include "tree.h"

namespace c10d {
class Reducer;
}

namespace gradparity::native {

/// Drives torch's own Reducer as DistributedDataParallel does.
class Ddp {
 public:
  Ddp(const Tree& tree, Parallel kind, Exchange& exchange);

  /// Runs `forward`, which gives the loss. Without `reduce`, its backward only accumulates.
  at::Tensor run(const std::function<at::Tensor()>& forward, bool reduce);

 private:
  ParallelTraits traits_;
  std::shared_ptr<c10d::Reducer> reducer_;
  bool first_backward_ = true;
};

}  // namespace gradparity::native
