#include "port/locate.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "recording/thresholds.h"

namespace gradparity::port {
namespace {

/// Relative to the larger tensor, and infinite if the two have different sizes.
double distance(const std::optional<Moments>& a, const std::optional<Moments>& b) {
  if (!a || !b || a->elements != b->elements) return HUGE_VAL;
  double largest = 0;
  for (const auto [x, y] : std::views::zip(a->values, b->values)) {
    if (x != y)
      largest = std::max(largest,
                         std::fabs(x - y) / std::max({a->values[0], b->values[0], std::fabs(x)}));
  }
  return largest;
}

bool is_zero(const std::optional<Moments>& moments) { return !moments || moments->values[0] == 0; }

/// What is known of each value of one side.
struct Alignment {
  struct Entry {
    bool reaches_output = false;
    bool from_batch = false;
    bool from_weights = false;
    std::vector<int> twins;     ///< The other side's values that are the same.
    bool agrees_later = false;  ///< An activation that is made from it has a twin.

    [[nodiscard]] bool is_activation() const { return from_batch && from_weights; }
  };

  Alignment(const Traced& own, const Traced& other, double tolerance)
      : values(own.values), entries(values.size()) {
    for (const auto& [entry, value] : std::views::zip(entries, values)) {
      entry.from_batch = value.reads_batch;
      entry.from_weights = !value.weights.empty();
      for (const int input : value.inputs) {
        entry.from_batch |= entries.at(input).from_batch;
        entry.from_weights |= entries[input].from_weights;
      }
      for (const auto& [place, twin] : std::views::enumerate(other.values)) {
        if (distance(value.moments, twin.moments) <= tolerance)
          entry.twins.push_back(static_cast<int>(place));
      }
    }
    for (const int output : own.outputs) {
      if (output >= 0) entries.at(output).reaches_output = true;
    }
    for (const auto& [entry, value] : std::views::zip(entries, values) | std::views::reverse) {
      // A loss or another mean may agree although its terms do not.
      const bool agrees = !entry.twins.empty() && entry.is_activation() &&
                          !is_zero(value.moments) && value.moments->elements > 1;
      for (const int input : value.inputs) {
        entries[input].reaches_output |= entry.reaches_output;
        entries[input].agrees_later |= entry.reaches_output && (entry.agrees_later || agrees);
      }
    }
  }

  /// Whether it is an operator's floating result that matters, and that the other side lacks.
  [[nodiscard]] bool is_unmatched(size_t place) const {
    return entries[place].reaches_output && entries[place].twins.empty() && values[place].moments &&
           !values[place].name.empty();
  }

  /// Two programs may take different steps to the same result, so only that counts.
  [[nodiscard]] bool never_recovers(size_t place) const {
    return is_unmatched(place) && entries[place].is_activation() && !entries[place].agrees_later;
  }

  const std::vector<TracedValue>& values;
  std::vector<Entry> entries;
};

/// The operator that takes the graph away from the value at `place`, or null.
const TracedValue* where_graph_is_cut(const std::vector<TracedValue>& values, int place) {
  std::vector<bool> is_ancestor(values.size());
  is_ancestor[place] = true;
  for (; place >= 0; --place) {
    if (!is_ancestor[place] || values[place].requires_grad || !values[place].moments) continue;
    for (const int input : values[place].inputs) {
      if (values[input].requires_grad) return &values[place];
      is_ancestor[input] = true;
    }
  }
  return nullptr;
}

}  // namespace

std::optional<Mismatch> first_wrong_value(const Traced& port, const Traced& reference,
                                          double tolerance) {
  const Alignment ours(port, reference, tolerance);
  const Alignment theirs(reference, port, tolerance);
  const auto first_of_theirs = [&](const auto& holds) -> const TracedValue* {
    for (size_t place = 0; place < reference.values.size(); ++place) {
      if (holds(place)) return &reference.values[place];
    }
    return nullptr;
  };
  for (size_t place = 0; place < port.values.size(); ++place) {
    if (!ours.is_unmatched(place)) continue;
    // A slight fault may be as small as rounding a few layers on, where the sides seem to agree.
    const TracedValue* nearly = first_of_theirs([&](size_t other) {
      return theirs.is_unmatched(other) &&
             distance(port.values[place].moments, reference.values[other].moments) <
                 thresholds::kNearlyTheSame;
    });
    if (nearly != nullptr) return Mismatch{&port.values[place], nearly};
    if (!ours.never_recovers(place)) continue;
    Mismatch found{&port.values[place],
                   first_of_theirs([&](size_t other) { return theirs.never_recovers(other); })};
    if (found.reference != nullptr && found.reference->name == found.port->name) return found;
    for (size_t later = place + 1;
         later < port.values.size() && port.values[later].module == found.port->module; ++later) {
      if (ours.never_recovers(later)) found.last_suspect = &port.values[later];
    }
    return found;
  }
  return {};
}

std::optional<Mismatch> first_wrong_gradient(const Traced& port, const Traced& reference,
                                             double tolerance) {
  const Alignment ours(port, reference, tolerance);
  const std::vector<TracedValue>& values = port.values;
  // One value may stand in several places, each with its share of the gradient.
  std::vector<bool> is_right(values.size());
  std::vector<bool> is_wrong(values.size());
  std::vector<bool> is_right_earlier(values.size());
  for (size_t place = 0; place < values.size(); ++place) {
    const Alignment::Entry& entry = ours.entries[place];
    const auto any_twin = [&](const auto& holds) {
      return std::ranges::any_of(entry.twins,
                                 [&](int twin) { return holds(reference.values[twin].gradient); });
    };
    const std::optional<Moments>& gradient = values[place].gradient;
    is_right[place] = !is_zero(gradient) && any_twin([&](const auto& other) {
      return distance(gradient, other) <= tolerance;
    });
    for (const int input : values[place].inputs)
      is_right_earlier[place] = is_right_earlier[place] || is_right_earlier[input] ||
                                (is_right[input] && ours.entries[input].is_activation());
    is_wrong[place] =
        entry.reaches_output && entry.is_activation() && !is_right[place] &&
        !is_right_earlier[place] &&
        any_twin([&](const auto& other) { return !is_zero(other) || !is_zero(gradient); });
  }
  for (int place = static_cast<int>(values.size()) - 1; place >= 0; --place) {
    if (!is_wrong[place]) continue;
    if (const TracedValue* cut = where_graph_is_cut(values, place))
      return Mismatch{.port = cut, .cuts_graph = true};
    // Of the operators that use it, the likeliest is one whose own gradient is not known to be
    // right.
    const TracedValue* user = nullptr;
    std::vector<int> same{place};
    for (int later = place + 1; later < std::ssize(values); ++later) {
      if (std::ranges::find_first_of(values[later].inputs, same) == values[later].inputs.end())
        continue;
      if (values[later].name.empty()) {
        if (!is_right[later]) same.push_back(later);
      } else if (user == nullptr || !is_right[later]) {
        user = &values[later];
      }
    }
    if (user != nullptr) return Mismatch{user};
  }
  return {};
}

}  // namespace gradparity::port
