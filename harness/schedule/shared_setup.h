#pragma once

#include <map>
#include <memory>

#include "schedule/prepared_parent.h"

namespace gradparity {

/// For a subject whose trials each get a fork: decides which work they share in a PreparedParent.
class SharedSetup {
 public:
  SharedSetup(Host& host, int threads, double timeout)
      : host_(host), threads_(threads), timeout_(timeout) {}

  /// Nothing if the trial has no work to share, or if sharing has failed for this subject.
  std::optional<Run> run(const Trial& trial, int ranks);

  /// Has later trials share the imports that `control` made in `first`. The control runs again with
  /// those imports made, and unless it gives the same results, nothing is shared from then on.
  void learn_imports(const Trial& control, const Run& first);

 private:
  void stop_sharing();

  Host& host_;
  int threads_;
  double timeout_;
  bool is_sharing_ = true;
  std::vector<std::string> modules_;
  /// By the tuning and the modules that it adapts.
  std::map<std::pair<Tuning, std::vector<std::string>>, std::unique_ptr<PreparedParent>> parents_;
};

}  // namespace gradparity
