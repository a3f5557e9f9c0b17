#pragma once

#include <set>
#include <string>
#include <vector>

#include "engine/deltas.h"
#include "engine/lab.h"

namespace gradparity {

/// What the experiments made of a case's differing tensors.
struct Explanation {
  std::set<Key> faults;
  std::string proof;    ///< How the faults were told from rounding.
  std::string doubt;    ///< Set if some differences can be shown to be neither.
  std::string cleared;  ///< With no faults and no doubt: the tests that showed it.
};

/// Tells rounding from faults among `differing`, the floating tensors on which the checkpointed
/// `trial` and its control differ. docs/verdict.md gives the experiments and the reason for each.
Explanation explain_differences(Lab& lab, const Trial& trial, const std::vector<Delta>& differing);

}  // namespace gradparity
