#include "port/inputs.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <list>
#include <ranges>

#include "reports/text.h"

namespace gradparity::port {
namespace {

/// The items of both sides that are still unpaired.
template <class Item>
struct Unpaired {
  std::vector<const Item*> ours;
  std::vector<const Item*> theirs;
  std::vector<std::pair<const Item*, const Item*>> pairs;

  Unpaired(std::span<const Item> own, std::span<const Item> others) {
    for (const Item& item : own) ours.push_back(&item);
    for (const Item& item : others) theirs.push_back(&item);
  }

  /// Takes, in order, each pair for which `fits` holds.
  void take(const auto& fits) {
    std::erase_if(theirs, [&](const Item* other) {
      const auto own =
          std::ranges::find_if(ours, [&](const Item* item) { return fits(*item, *other); });
      if (own == ours.end()) return false;
      pairs.emplace_back(*own, other);
      ours.erase(own);
      return true;
    });
  }
};

/// A positional input goes by the name of its parameter.
const std::string& spoken_name(const Input& input) {
  return input.argument.empty() || input.values.name.contains('.') ? input.values.name
                                                                   : input.argument;
}

enum class Purpose { data, labels, mask, positions, segments };

Purpose purpose(const Input& input) {
  static const RE2 labels("(?i)label|target|^y$");
  static const RE2 mask("(?i)mask");
  static const RE2 positions("(?i)position|^pos$|_pos$");
  static const RE2 segments("(?i)token_type|type_ids|segment");
  if (RE2::PartialMatch(spoken_name(input), mask) || input.type == "bool") return Purpose::mask;
  if (RE2::PartialMatch(spoken_name(input), positions)) return Purpose::positions;
  if (RE2::PartialMatch(spoken_name(input), segments)) return Purpose::segments;
  return RE2::PartialMatch(spoken_name(input), labels) ? Purpose::labels : Purpose::data;
}

bool is_alike(const Input& own, const Input& other) {
  return own.values.floating() == other.values.floating() &&
         own.values.shape.size() == other.values.shape.size();
}

/// How a port wants what the reference calls its labels or its mask.
struct Convention {
  bool shifts = false;  ///< Each position holds the next one's label.
  int64_t ignored = -100;
  bool inverts = false;

  [[nodiscard]] std::string words() const {
    std::vector<std::string> parts;
    if (shifts) parts.emplace_back("shifted to the next position");
    if (ignored != Convention{}.ignored)
      parts.push_back(fmt::format("with {} for an ignored label", ignored));
    if (inverts) parts.emplace_back("inverted");
    return join(parts, ", ");
  }
};

Snapshot rewritten(const Snapshot& tensor, const Convention& convention) {
  std::vector<int64_t> values(std::from_range, integers(tensor));
  const int64_t length = tensor.shape.empty() ? 1 : tensor.shape.back();
  for (int64_t at = 0; at < std::ssize(values); ++at) {
    if (convention.shifts) values[at] = (at + 1) % length == 0 ? -1 : values[at + 1];
    if (convention.inverts) values[at] = values[at] == 0 ? 1 : 0;
    if (values[at] < 0) values[at] = convention.ignored;
  }
  DLTensor view = tensor.view();
  view.data = values.data();
  return stored(tensor.role, tensor.name, view);
}

auto rows_of(const Snapshot& tensor) {
  return integers(tensor) |
         std::views::chunk(std::max<int64_t>(tensor.shape.empty() ? 1 : tensor.shape.back(), 1));
}

/// Whether a mask has ones for what is kept. A row with no padding shows it, or else the majority.
bool keeps_ones(const Snapshot& mask) {
  for (const auto row : rows_of(mask)) {
    if (std::ranges::count(row, row.front()) == std::ssize(row)) return row.front() != 0;
  }
  return 2 * std::ranges::count(integers(mask), 0) <= elements(mask);
}

/// Whether each label is the token that comes `ahead` places later, in some input of the batch.
bool are_tokens(const Input& labels, std::span<const Input> batch, int ahead) {
  return std::ranges::any_of(batch, [&](const Input& ids) {
    if (&ids == &labels || ids.values.floating() || ids.values.shape != labels.values.shape)
      return false;
    return std::ranges::equal(
        rows_of(labels.values), rows_of(ids.values), [&](const auto& row, const auto& tokens) {
          return std::ranges::all_of(
              std::views::zip(row, tokens | std::views::drop(ahead)), [](const auto& pair) {
                return std::get<0>(pair) < 0 || std::get<0>(pair) == std::get<1>(pair);
              });
        });
  });
}

/// For an input that the port calls by another name. Its own batch shows what its loader gives it,
/// so only what that leaves open is a question.
Convention convention_of(const Input& own, const Input& other, std::span<const Input> own_batch,
                         Reading& reading) {
  if (own.values.floating() || other.values.floating()) return {};
  const bool is_example =
      std::ranges::any_of(own_batch, [&](const Input& each) { return &each == &own; });
  const auto ask = [&](const char* what) { return reading.ask(what + own.values.name, 2) == 1; };
  if (purpose(other) == Purpose::mask)
    return {.inverts =
                is_example ? keeps_ones(own.values) != keeps_ones(other.values) : ask("inverted ")};
  if (purpose(other) != Purpose::labels) return {};
  Convention found;
  if (own.values.shape.size() > 1 && !(is_example && are_tokens(own, own_batch, 0)))
    found.shifts = (is_example && are_tokens(own, own_batch, 1)) || ask("shifted ");
  const auto negative =
      std::ranges::find_if(integers(own.values), [](int64_t label) { return label < 0; });
  if (is_example && negative != integers(own.values).end()) {
    found.ignored = *negative;
  } else if (ask("-1 in ")) {
    found.ignored = -1;
  }
  return found;
}

}  // namespace

InputPairing pair_inputs(const Evaluation& port, const Evaluation& reference, const Renames& rename,
                         Reading& reading) {
  InputPairing result{.port_batches = decltype(result.port_batches)(reference.batches.size()),
                      .reference_batches = decltype(result.port_batches)(reference.batches.size())};
  const std::vector<Input>& own_batch = port.batches.at(0);
  // A later batch may have an input that the first has not.
  std::vector<Input> all;
  for (const Input& input : reference.batches | std::views::join) {
    if (!std::ranges::contains(all, input.values.name,
                               [](const Input& each) { return each.values.name; }))
      all.push_back(input);
  }
  Unpaired<Input> left(own_batch, all);
  left.take([&](const Input& own, const Input& other) {
    const bool is_positional =
        !own.argument.empty() && own.argument != own.values.name && !own.values.name.contains('.');
    return rename(spoken_name(own)) == spoken_name(other) ||
           (rename(own.values.name) == other.values.name &&
            (!is_positional || rename(own.values.name) != own.values.name));
  });

  left.take([](const Input& own, const Input& other) {
    return is_alike(own, other) && purpose(own) == purpose(other);
  });
  // A name may say nothing of its purpose, as `0` and `1` do.
  left.take([](const Input& own, const Input& other) {
    return is_alike(own, other) && purpose(own) <= Purpose::labels &&
           purpose(other) <= Purpose::labels;
  });
  // The port may take one that its own batch does without.
  std::list<Input> further;
  std::erase_if(left.theirs, [&](const Input* other) {
    const auto argument = std::ranges::find_if(port.arguments, [&](const std::string& name) {
      if (std::ranges::contains(own_batch, name, &Input::argument)) return false;
      return rename(name) == spoken_name(*other) ||
             (purpose(*other) != Purpose::data && purpose({.argument = name}) == purpose(*other));
    });
    if (argument == port.arguments.end()) return false;
    Input& input = further.emplace_back(*other);
    input.values.name = input.argument = *argument;
    left.pairs.emplace_back(&input, other);
    return true;
  });

  std::vector<std::string> inferred;
  for (const auto& [own, other] : left.pairs) {
    const bool is_inferred = rename(spoken_name(*own)) != spoken_name(*other) &&
                             rename(own->values.name) != other->values.name;
    const Convention convention =
        is_inferred ? convention_of(*own, *other, own_batch, reading) : Convention{};
    const std::string how = convention.words();
    if (is_inferred)
      inferred.push_back(spoken_name(*own) + " = " + spoken_name(*other) +
                         (how.empty() ? "" : " (" + how + ")"));
    result.has_labels |= purpose(*other) == Purpose::labels;
    result.pairs.push_back({own->values.name, other->values.name});
    for (const auto& [batch, inputs] : std::views::enumerate(reference.batches)) {
      const auto input = std::ranges::find(inputs, other->values.name,
                                           [](const Input& each) { return each.values.name; });
      if (input == inputs.end()) continue;
      result.reference_batches[batch].push_back(*input);
      Input& given = result.port_batches[batch].emplace_back(*input);
      if (!how.empty()) given.values = rewritten(given.values, convention);
      given.values.name = own->values.name;
      if (!given.values.floating() && !own->values.floating()) given.type = own->type;
    }
  }
  if (!inferred.empty()) result.notes.push_back("inputs paired by kind: " + join(inferred, ", "));

  std::vector<std::string> left_out;
  for (const bool of_port : {true, false}) {
    for (const Input* input : of_port ? left.ours : left.theirs) {
      if (!input->required) {
        left_out.push_back(spoken_name(*input));
        continue;
      }
      result.obstacles.push_back(fmt::format(
          "the {} needs the input '{}', and the {} has none like it",
          of_port ? "port" : "reference", spoken_name(*input), of_port ? "reference" : "port"));
    }
  }
  if (!left_out.empty())
    result.notes.push_back("inputs that only one side takes are left out: " + join(left_out, ", "));
  return result;
}

std::vector<Pair> pair_outputs(std::span<const Snapshot> port, std::span<const Snapshot> reference,
                               const Renames& rename) {
  Unpaired<Snapshot> left(port, reference);
  left.take(
      [&](const Snapshot& own, const Snapshot& other) { return rename(own.name) == other.name; });
  left.take(
      [](const Snapshot& own, const Snapshot& other) { return elements(own) == elements(other); });
  std::vector<Pair> pairs;
  pairs.reserve(left.pairs.size());
  for (const auto& [own, other] : left.pairs) pairs.push_back({own->name, other->name});
  return pairs;
}

}  // namespace gradparity::port
