#include "judging/deltas.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "recording/spill_file.h"

namespace gradparity {
namespace {

using Name = std::pair<Role, std::string_view>;

Difference measure(const Snapshot& reference, const Snapshot& other) {
  // The spill file stores equal tensors once, so equal offsets mean equal values.
  if (reference.offset == other.offset && reference.bytes == other.bytes) {
    return {.fingerprint = other.fingerprint,
            .reference_norm = other.norm,
            .non_finite_reference = other.non_finite,
            .non_finite_other = other.non_finite};
  }
  const DLTensor a = reference.view();
  const DLTensor b = other.view();
  const TensorPair pair{&a, &b};
  const Difference difference = compare({&pair, 1}).front();
  for (const Snapshot* snapshot : {&reference, &other})
    spill_file::release(snapshot->stored.get(), packed_size(a));
  return difference;
}

/// Whether two floating tensors have NaN, inf and -inf at the same indices.
bool same_non_finite(const Snapshot& a, const Snapshot& b) {
  const int bits = a.type.bits;
  const int fraction = significand_bits(a.type) - 1;
  const uint64_t magnitude = (uint64_t{1} << (bits - 1)) - 1;
  const uint64_t infinity = magnitude >> fraction << fraction;
  // All finite values have one class, and so have all NaNs.
  const auto class_at = [&](const DLTensor& tensor, int64_t at) -> uint64_t {
    uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(tensor.data) + at, bits / 8);
    if ((word & magnitude) == infinity) return word;
    return (word & magnitude) > infinity ? 1 : 0;
  };
  const DLTensor ours = a.view();
  const DLTensor theirs = b.view();
  for (int64_t at = 0, size = packed_size(ours); at < size; at += bits / 8) {
    if (class_at(ours, at) != class_at(theirs, at)) return false;
  }
  return true;
}

Delta described(Delta delta, const Snapshot* control, const Snapshot* other) {
  if (control != nullptr) delta.control_text = control->text;
  delta.is_activation =
      (control != nullptr && control->is_activation) || (other != nullptr && other->is_activation);
  delta.is_loop_variable = (control == nullptr || control->is_loop_variable) &&
                           (other == nullptr || other->is_loop_variable);
  if (other != nullptr) {
    delta.other_text = other->text;
    delta.is_new = other->is_new;
  }
  return delta;
}

double last_place(const Snapshot& number, double size) {
  if (size == 0 || std::ranges::any_of(number.shape, [](int64_t length) { return length != 1; }))
    return 0;
  return std::ldexp(1.0, std::ilogb(size) + 1 - significand_bits(number.type));
}

}  // namespace

Delta relate(Key key, const Snapshot* control, const Snapshot* other) {
  const bool expected = control != nullptr && control->present;
  const bool found = other != nullptr && other->present;
  if (!expected) return {std::move(key), found ? Relation::appeared : Relation::unused};
  if (!found) return {std::move(key), Relation::missing};
  if (control->shape != other->shape || control->type.code != other->type.code ||
      control->type.bits != other->type.bits) {
    return {std::move(key), Relation::reshaped};
  }
  Difference difference = measure(*control, *other);
  // Norms leave out what is not finite. In a gradient or a loss that makes the case inconclusive,
  // but state holds such values on purpose: a mask, or a minimum that starts at infinity.
  const bool state = is_state(key.role);
  Relation relation = Relation::differs;
  if (difference.non_finite_other > difference.non_finite_reference) {
    relation = Relation::not_finite;
  } else if (state && control->floating() && !difference.equal_bits &&
             difference.non_finite_reference > 0 && !same_non_finite(*control, *other)) {
    relation = Relation::unequal;
    difference.largest = HUGE_VAL;
  } else if (difference.equal_bits || (control->floating() && difference.error_norm == 0)) {
    // Zeros of either sign are equal, and so are NaNs with any payload.
    relation = Relation::equal;
  } else if (!control->floating()) {
    relation = Relation::unequal;
  }
  return {std::move(key), relation, difference,
          relation == Relation::differs ? last_place(*control, difference.reference_norm) : 0};
}

double Delta::relative() const {
  if (difference.reference_norm > 0) {
    return std::min(difference.error_norm / difference.reference_norm, 1e30);
  }
  return difference.error_norm > 0 ? 1 : 0;
}

std::vector<Delta> deltas(const Run& control, const Run& other) {
  std::vector<Delta> all;
  const auto ranks = static_cast<int>(std::min(control.ranks.size(), other.ranks.size()));
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<StepRecord>& ours = control.ranks[rank].steps;
    const std::vector<StepRecord>& theirs = other.ranks[rank].steps;
    for (int step = 0; step < std::min(std::ssize(ours), std::ssize(theirs)); ++step) {
      if (!ours[step].complete || !theirs[step].complete) break;
      std::map<Name, const Snapshot*> unmatched;
      for (const Snapshot& snapshot : theirs[step].tensors)
        unmatched[{snapshot.role, snapshot.name}] = &snapshot;
      for (const Snapshot& snapshot : ours[step].tensors) {
        const auto match = unmatched.extract({snapshot.role, snapshot.name});
        const Snapshot* twin = match ? match.mapped() : nullptr;
        all.push_back(described(relate({snapshot.role, snapshot.name, step, rank}, &snapshot, twin),
                                &snapshot, twin));
      }
      for (const auto& [name, snapshot] : unmatched) {
        all.push_back(
            described(relate({snapshot->role, snapshot->name, step, rank}, nullptr, snapshot),
                      nullptr, snapshot));
      }
    }
  }
  return all;
}

std::map<Key, Delta> by_key(const std::vector<Delta>& all) {
  std::map<Key, Delta> index;
  for (const Delta& delta : all) index.emplace(delta.key, delta);
  return index;
}

uint64_t hash_tensors(const Run& run, uint64_t seed) {
  std::vector<uint64_t> words{seed};
  for (const Observation& rank : run.ranks) {
    for (const StepRecord& step : rank.steps) {
      for (const Snapshot& snapshot : step.tensors) words.push_back(snapshot.fingerprint);
    }
  }
  int64_t size = std::ssize(words);
  return fingerprint({words.data(), {kDLCPU, 0}, 1, {kDLUInt, 64, 1}, &size, nullptr, 0});
}

bool same_results(const Run& first, const Run& second) {
  return !first.failure && !second.failure &&
         std::ranges::all_of(deltas(first, second), [](const Delta& delta) {
           return is_state(delta.key.role) || delta.relation == Relation::equal ||
                  delta.relation == Relation::unused;
         });
}

GradientStats signal(const Run& run) {
  GradientStats result;
  std::map<std::string, bool> carries;
  for (const Observation& rank : run.ranks) {
    for (const StepRecord& step : rank.steps) {
      for (const Snapshot& snapshot : step.tensors) {
        if (!snapshot.present || is_state(snapshot.role)) continue;
        result.finite = result.finite && snapshot.non_finite == 0;
        if (snapshot.role != Role::gradient) continue;
        carries[snapshot.name] |= snapshot.norm > 0;
        result.largest_norm = std::max(result.largest_norm, snapshot.norm);
      }
    }
  }
  for (const auto& [name, some] : carries) (some ? result.non_zero : result.zero).push_back(name);
  return result;
}

std::vector<std::string> disagreements(const Run& run) {
  std::set<std::string> parameters;
  for (const ParameterInfo& parameter : run.main().parameters) parameters.insert(parameter.name);
  std::map<std::pair<size_t, std::string>, uint64_t> first;
  std::set<std::string> names;
  for (const Observation& rank : run.ranks) {
    for (size_t step = 0; step < rank.steps.size(); ++step) {
      for (const Snapshot& snapshot : rank.steps[step].tensors) {
        if (snapshot.role != Role::gradient || !parameters.contains(snapshot.name)) continue;
        const uint64_t seen =
            first.try_emplace({step, snapshot.name}, snapshot.fingerprint).first->second;
        if (seen != snapshot.fingerprint) names.insert(snapshot.name);
      }
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace gradparity
