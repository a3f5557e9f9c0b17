#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/compare.h"
#include "recording/observation.h"

namespace gradparity {

/// One tensor of one step on one rank.
struct Key {
  Role role = Role::loss;
  std::string name;
  int step = 0;
  int rank = 0;

  auto operator<=>(const Key&) const = default;
};

enum class Relation {
  equal,
  unused,      ///< A gradient that neither side has.
  missing,     ///< Only the control has it.
  appeared,    ///< Only the other side has it.
  reshaped,    ///< Another shape or dtype.
  not_finite,  ///< More elements are not finite than in the control.
  unequal,     ///< Integers that differ.
  differs      ///< Floating values that differ, by rounding or by a fault.
};

struct Delta {
  Key key;
  Relation relation = Relation::equal;
  Difference difference;
  double last_place = 0;          ///< For a scalar that differs, one ulp of its dtype.
  bool is_new = false;            ///< As the other side's snapshot has it.
  bool is_activation = false;     ///< As either side's has it.
  bool is_loop_variable = false;  ///< On each side that has it.
  std::string control_text;       ///< Each side's description of a piece of state.
  std::string other_text;

  /// The error's norm over the control's. Finite.
  [[nodiscard]] double relative() const;
};

/// Compares one tensor. Null is the same as not present.
Delta relate(Key key, const Snapshot* control, const Snapshot* other);

/// Compares every tensor of the steps that both runs completed, in the control's order.
std::vector<Delta> deltas(const Run& control, const Run& other);

std::map<Key, Delta> by_key(const std::vector<Delta>& all);

/// A hash of every tensor of a run.
uint64_t hash_tensors(const Run& run, uint64_t seed = 0);

/// Whether two runs have the same losses and gradients, bit for bit.
bool same_results(const Run& first, const Run& second);

/// Statistics of the losses and gradients of one run.
struct GradientStats {
  std::vector<std::string> non_zero;  ///< Gradients with a non-zero element in some step.
  std::vector<std::string> zero;      ///< Gradients that exist and are all zeros.
  bool finite = true;                 ///< Every loss and gradient is finite.
  double largest_norm = 0;            ///< The largest gradient norm.
};
GradientStats signal(const Run& run);

/// The gradients on which the ranks of one run differ.
std::vector<std::string> disagreements(const Run& run);

}  // namespace gradparity
