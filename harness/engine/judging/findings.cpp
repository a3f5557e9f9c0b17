#include "judging/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "judging/structure.h"

namespace gradparity {
namespace {

using Deltas = std::vector<Delta>;

Kind kind_of(const Delta& fault) {
  if (fault.key.role == Role::loss) return Kind::wrong_loss;
  if (fault.key.role != Role::gradient) return Kind::state_drift;
  return fault.relation == Relation::missing ? Kind::missing_grad : Kind::wrong_grad;
}

std::string how_it_differs(const Delta& fault) {
  const bool gradient = fault.key.role == Role::gradient;
  if (fault.control_text != fault.other_text && !fault.control_text.empty() &&
      !fault.other_text.empty()) {
    return fmt::format("is {}, and {} without checkpointing", fault.other_text, fault.control_text);
  }
  if (fault.key.role == Role::discrete_state && fault.relation == Relation::unequal) {
    return fault.other_text.empty() ? "holds other values"
                                    : fmt::format("({}) holds other values", fault.other_text);
  }
  switch (fault.relation) {
    case Relation::missing:
      return "changes only without checkpointing";
    case Relation::appeared:
      return gradient ? "has a gradient only with checkpointing"
                      : "changes only with checkpointing";
    case Relation::reshaped:
      return "has another shape or dtype";
    case Relation::not_finite:
      return "is not finite";
    case Relation::unequal:
      return fmt::format("is off by {:g}", fault.difference.largest);
    default:
      return fmt::format("has a relative error of {:.2g}", fault.relative());
  }
}

/// The best example of a fault. A tensor whose true value is zero is all error, so it is avoided.
const Delta& clearest(const Deltas& faults) {
  return *std::ranges::max_element(faults, {}, [](const Delta& fault) {
    return std::tuple{-fault.key.step, fault.relation != Relation::unequal,
                      fault.relation != Relation::differs, fault.difference.error_norm};
  });
}

std::string message(Kind kind, const Deltas& faults, size_t tensors, const GradCounts& counts) {
  const Delta& example = clearest(faults);
  const std::string from =
      example.key.step > 0 ? fmt::format(" from step {} on", example.key.step + 1) : "";
  const int total = counts.compared + counts.missing;
  switch (kind) {
    case Kind::missing_grad:
      return fmt::format("{} of {} gradients {} missing{}, such as that of {}", tensors, total,
                         tensors == 1 ? "is" : "are", from, example.key.name);
    case Kind::wrong_grad:
      return fmt::format("{} of {} gradients {} wrong{}; {} {}", tensors, total,
                         tensors == 1 ? "is" : "are", from, example.key.name,
                         how_it_differs(example));
    case Kind::wrong_loss:
      return fmt::format("the loss {}{}", how_it_differs(example), from);
    default:
      return fmt::format("{} of the model's state {} up different{}; {} {}",
                         tensors == 1 ? "1 piece" : fmt::format("{} pieces", tensors),
                         tensors == 1 ? "ends" : "end", from, example.key.name,
                         how_it_differs(example));
  }
}

std::set<std::string> gradients(const Deltas& some, const auto& matches) {
  std::set<std::string> names;
  for (const Delta& delta : some) {
    if (delta.key.role == Role::gradient && matches(delta.relation)) names.insert(delta.key.name);
  }
  return names;
}

std::set<std::string> missing_gradients(const Deltas& faults) {
  return gradients(faults, [](Relation relation) { return relation == Relation::missing; });
}

}  // namespace

GradCounts count_gradients(const Deltas& all, const Deltas& faults) {
  const auto any = [](Relation) { return true; };
  const auto size = [](const std::set<std::string>& names) {
    return static_cast<int>(names.size());
  };
  const int used =
      size(gradients(all, [](Relation relation) { return relation != Relation::unused; }));
  const int missing = size(missing_gradients(faults));
  return {used - missing, missing, size(gradients(faults, any)) - missing,
          size(gradients(all, any)) - used};
}

std::vector<Finding> findings_of(const Deltas& faults, const GradCounts& counts,
                                 const std::vector<Measurement>& measurements) {
  const std::set<std::string> missing = missing_gradients(faults);
  std::map<Kind, Deltas> by_kind;
  for (const Delta& fault : faults) {
    const Kind kind = kind_of(fault);
    if (kind != Kind::wrong_grad || !missing.contains(fault.key.name))
      by_kind[kind].push_back(fault);
  }
  std::vector<Finding> findings;
  for (const auto& [kind, some] : by_kind) {
    Finding finding{kind};
    std::set<std::string> seen;
    for (const Delta& fault : some) {
      if (seen.insert(fault.key.name).second) finding.tensors.push_back(fault.key.name);
    }
    finding.message = message(kind, some, seen.size(), counts);
    if (const Delta& example = clearest(some); example.relation == Relation::differs)
      finding.error = example.relative();
    const auto proof = std::ranges::find(measurements, false, &Measurement::passed);
    if (proof != measurements.end() &&
        std::ranges::contains(some, Relation::differs, &Delta::relation)) {
      finding.evidence.push_back("It is not rounding: " + describe(*proof) + ".");
    }
    findings.push_back(std::move(finding));
  }
  return findings;
}

std::vector<LayerError> layer_errors(const Deltas& all, const std::vector<std::string>& blocks) {
  struct Sum {
    Delta total;
    std::set<std::string> missing;
  };
  const auto differs = [](Relation relation) {
    return relation != Relation::equal && relation != Relation::unused;
  };
  if (gradients(all, differs).empty()) return {};
  std::vector<std::string> order;
  std::map<std::string, Sum> sums;
  for (const Delta& delta : all) {
    if (delta.key.role != Role::gradient || delta.relation == Relation::unused) continue;
    const std::string& name = delta.key.name;
    const auto block = std::ranges::find_if(blocks, [&](auto& path) { return within(name, path); });
    std::string layer = block != blocks.end() ? *block : parent_of(name);
    if (layer.empty()) layer = name;
    if (!sums.contains(layer)) order.push_back(layer);
    Sum& sum = sums[layer];
    Difference& total = sum.total.difference;
    total.error_norm = std::hypot(total.error_norm, delta.difference.error_norm);
    total.reference_norm = std::hypot(total.reference_norm, delta.difference.reference_norm);
    if (delta.relation == Relation::missing) sum.missing.insert(name);
  }
  std::vector<LayerError> layers;
  layers.reserve(order.size());
  for (const std::string& layer : order) {
    const Sum& sum = sums[layer];
    layers.push_back({layer, sum.total.relative(), static_cast<int>(sum.missing.size())});
  }
  return layers;
}

}  // namespace gradparity
