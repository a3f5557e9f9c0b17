#include "port/pairing.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "judging/structure.h"
#include "port/layer_order.h"
#include "reports/text.h"

namespace gradparity::port {
namespace {

using NameList = std::vector<std::string>;
using Rename = std::function<std::string(const std::string&)>;

/// All the names of a weight, the first one first.
NameList names_of(const Snapshot& weight, const Evaluation& survey) {
  NameList all{weight.name};
  for (const auto& [alias, first] : survey.tied) {
    if (first == weight.name) all.push_back(alias);
  }
  return all;
}

Finding tie_finding(const std::string& first, const std::string& second, bool in_port) {
  return {
      .kind = Kind::wrong_grad,
      .message = fmt::format("{} and {} are one tensor in the {}, and two in the {}", first, second,
                             in_port ? "port" : "reference", in_port ? "reference" : "port"),
      .module = parent_of(second),
      .tensors = {first, second}};
}

/// With each block's weight named once.
std::string listed(const NameList& names) {
  NameList distinct;
  for (const std::string& name : names) add_new(distinct, {in_any_block(name)});
  return some_of(names.size() > distinct.size() ? distinct : names, 12);
}

void note_own_buffers(const NameList& buffers, WeightPairing& result) {
  if (!buffers.empty())
    result.notes.push_back("buffers that have no counterpart keep their own values: " +
                           some_of(buffers));
}

/// It does not look at shapes yet.
WeightPairing pair_by_name(const Evaluation& port, const Evaluation& reference,
                           const Rename& rename) {
  std::map<std::string, const Snapshot*> theirs;
  for (const Snapshot& weight : reference.weights) theirs[weight.name] = &weight;
  for (const auto& [alias, first] : reference.tied) theirs[alias] = theirs[first];

  WeightPairing result;
  std::map<std::string, std::string> claimed_names;
  std::map<const Snapshot*, std::string> claimed;
  std::set<std::string> tie_errors;
  NameList unpaired_buffers;
  for (const Snapshot& own : port.weights) {
    const bool parameter = own.role == Role::weight;
    const Snapshot* match = nullptr;
    std::string matched_as;
    for (const std::string& name : names_of(own, port)) {
      const auto found = theirs.find(rename(name));
      if (found == theirs.end()) continue;
      const auto claim = claimed_names.try_emplace(found->first, own.name).first;
      if (claim->second != own.name) {
        throw UsageError{fmt::format("--rename turns both {} and {} into {}", claim->second, name,
                                     found->first)};
      }
      const auto [earlier, is_first] = claimed.try_emplace(found->second, own.name);
      const bool tied_only_in_port = match != nullptr && match != found->second && is_first;
      if (parameter && (tied_only_in_port || earlier->second != own.name)) {
        std::pair names{tied_only_in_port ? matched_as : earlier->second, name};
        // The finding names the module of the second name, so put the reference's alias second.
        if (!reference.tied.contains(found->first)) std::swap(names.first, names.second);
        result.tie_errors.push_back(tie_finding(names.first, names.second, tied_only_in_port));
        tie_errors.insert({own.name, earlier->second});
      }
      if (match == nullptr) std::tie(match, matched_as) = std::tie(found->second, name);
    }
    // A buffer of another shape, such as a causal mask for another length, is the port's own.
    if (match != nullptr && (parameter || squeezed(match->shape) == squeezed(own.shape))) {
      result.copied.push_back({own.name, match->name});
      if (parameter || match->role == Role::weight) result.compared.insert(own.name);
    } else {
      (parameter ? result.port_only : unpaired_buffers).push_back(own.name);
    }
  }
  for (const std::string& name : tie_errors) result.compared.erase(name);
  for (const Snapshot& other : reference.weights) {
    NameList& unpaired = other.role == Role::weight ? result.reference_only : unpaired_buffers;
    if (!claimed.contains(&other)) unpaired.push_back(other.name);
  }
  note_own_buffers(unpaired_buffers, result);
  return result;
}

std::set<std::string> those_in_use(const NameList& names, const Evaluation& survey) {
  const std::set<std::string> used = used_parameters(survey);
  std::set<std::string> some(names.begin(), names.end());
  std::erase_if(some, [&](const std::string& name) { return !used.contains(name); });
  return some;
}

std::string owner_type(const Evaluation& survey, const std::string& weight) {
  const auto found = std::ranges::find(survey.modules, parent_of(weight), &ModuleInfo::path);
  return found == survey.modules.end() ? "" : found->type;
}

/// Two types of layer, such as Linear and Conv1D, may keep their matrices the other way round. A
/// square one is taken to lie as the others of those two types do.
void find_layouts(const Evaluation& port, const Evaluation& reference, Reading& reading,
                  WeightPairing& result) {
  using Types = std::pair<std::string, std::string>;
  std::map<Types, bool> is_transposed;
  std::vector<std::pair<Pair*, Types>> squares;
  NameList misfits;
  for (Pair& pair : result.copied) {
    const Snapshot& own = *named(port.weights, pair.port);
    const Snapshot& other = *named(reference.weights, pair.reference);
    const std::vector<int64_t> shape = squeezed(own.shape);
    const std::vector<int64_t> their_shape = squeezed(other.shape);
    const Types types{owner_type(port, own.name), owner_type(reference, other.name)};
    const bool fits_reversed = own.role == Role::weight && shape.size() == 2 &&
                               types.first != types.second &&
                               std::ranges::equal(shape, their_shape | std::views::reverse);
    if (fits_reversed && shape == their_shape) {
      squares.emplace_back(&pair, types);
    } else if (fits_reversed || shape == their_shape) {
      pair.transposed = fits_reversed;
      if (shape.size() == 2) is_transposed[types] = fits_reversed;
    } else {
      Snapshot shown{.name = in_any_block(own.name), .shape = own.shape};
      add_new(misfits, {describe_shape(shown, other)});
    }
  }
  for (const auto& [pair, types] : squares) {
    const auto known = is_transposed.find(types);
    pair->transposed = known != is_transposed.end()
                           ? known->second
                           : reading.ask("layout of " + types.first + ' ' + types.second, 2) == 1;
  }
  result.obstacles.append_range(misfits);
  if (!misfits.empty() && !reference.config.empty()) {
    result.obstacles.emplace_back(
        "the reference's sizes are in its config, which `gradparity list SUBJECT --config` prints");
  }
}

/// Those that the user did not spell out.
void note_inferred(const std::map<std::string, std::string>& by_order, WeightPairing& result) {
  std::vector<std::pair<std::string, NameList>> alike;
  NameList turned;
  for (const Pair& pair : result.copied) {
    if (pair.transposed) turned.push_back(pair.port);
    if (!by_order.contains(pair.port) || !result.compared.contains(pair.port) ||
        pair.port.ends_with(".bias"))
      continue;
    const std::string general = in_any_block(pair.port) + " = " + in_any_block(pair.reference);
    auto known = std::ranges::find(alike, general, [](const auto& each) { return each.first; });
    if (known == alike.end()) known = alike.insert(known, {general, {}});
    known->second.push_back(pair.port + " = " + pair.reference);
  }
  NameList renamed;
  for (const auto& [general, pairs] : alike)
    renamed.push_back(pairs.size() > 1 ? general : pairs.front());
  if (!renamed.empty()) result.notes.push_back("paired by order and shape: " + join(renamed, ", "));
  if (!turned.empty()) result.notes.push_back("transposed: " + listed(turned));
}

/// The port's parameters that come from one tensor of the reference and hold more than it does.
void find_copies(const Evaluation& reference, const Evaluation& converted, WeightPairing& result) {
  std::map<std::string, std::pair<NameList, int64_t>> made_of;
  for (const Pair& pair : result.copied) {
    const NameList& sources = converted.sources.at(pair.reference);
    if (sources.size() != 1 || !result.compared.contains(pair.port)) continue;
    made_of[sources.front()].first.push_back(pair.port);
    made_of[sources.front()].second += elements(*named(converted.weights, pair.reference));
  }
  for (const auto& [source, made] : made_of) {
    const auto& [names, count] = made;
    if (names.size() > 1 && count > elements(*named(reference.weights, source)))
      result.tie_errors.push_back(tie_finding(names[0], names[1], /*in_port=*/false));
  }
}

/// As a bias of zeros or a scale of ones is, which a function makes up where the reference has
/// none.
bool is_constant(const Snapshot& tensor) {
  if (!tensor.floating()) return true;
  const Moments moments = moments_of(tensor.view());
  return std::fabs(moments.values[1]) == moments.values[0];
}

}  // namespace

WeightPairing pair_weights(const Evaluation& port, const Evaluation& reference,
                           const Renames& rename, Reading& reading) {
  WeightPairing result = pair_by_name(port, reference, std::cref(rename));
  const auto by_order = pair_by_order(port, those_in_use(result.port_only, port), reference,
                                      those_in_use(result.reference_only, reference), reading);
  result = pair_by_name(port, reference, [&](const std::string& name) {
    return by_order.contains(name) ? by_order.at(name) : rename(name);
  });
  // Parameters that one side alone has are a fault of the port. Those left on both may be the same.
  if (!those_in_use(result.port_only, port).empty() &&
      !those_in_use(result.reference_only, reference).empty()) {
    result.obstacles = {
        "nothing in the reference pairs with the port's " + listed(result.port_only),
        "nothing in the port pairs with the reference's " + listed(result.reference_only)};
  }
  find_layouts(port, reference, reading, result);
  note_inferred(by_order, result);
  return result;
}

WeightPairing pair_converted(const Evaluation& port, const Evaluation& reference,
                             const Evaluation& converted) {
  WeightPairing result;
  NameList absent;
  NameList untraced;
  NameList own_buffers;
  std::set<std::string> taken;
  std::set<std::string> read;
  for (const Snapshot& own : port.weights) {
    const bool parameter = own.role == Role::weight;
    NameList names = names_of(own, port);
    std::erase_if(names,
                  [&](const std::string& name) { return !converted.sources.contains(name); });
    taken.insert_range(names);
    if (names.empty()) {
      (parameter ? absent : own_buffers).push_back(own.name);
      continue;
    }
    const Snapshot& given = *named(converted.weights, names.front());
    const NameList& sources = converted.sources.at(given.name);
    for (const std::string& name : names) {
      read.insert_range(converted.sources.at(name));
      if (parameter && converted.sources.at(name) != sources)
        result.tie_errors.push_back(tie_finding(given.name, name, /*in_port=*/true));
    }
    if (squeezed(given.shape) != squeezed(own.shape)) {
      add_new(result.obstacles, {fmt::format("{}: the port has [{}], and --convert gives [{}]",
                                             in_any_block(own.name), fmt::join(own.shape, ", "),
                                             fmt::join(given.shape, ", "))});
      continue;
    }
    result.copied.push_back({own.name, given.name});
    if (!parameter) continue;
    if (!sources.empty()) {
      result.compared.insert(own.name);
    } else {
      (is_constant(given) ? result.port_only : untraced).push_back(own.name);
    }
  }
  NameList spare;
  NameList unread;
  for (const Snapshot& given : converted.weights) {
    if (!taken.contains(given.name)) spare.push_back(given.name);
  }
  for (const Snapshot& other : reference.weights) {
    if (read.contains(other.name) || !other.floating()) continue;
    unread.push_back(other.name);
    if (other.role == Role::weight) result.reference_only.push_back(other.name);
  }
  const std::set<std::string> needed = those_in_use(absent, port);
  if (needed.empty()) {
    result.port_only.append_range(absent);
  } else {
    result.obstacles.push_back("--convert gives nothing for the port's " + listed(absent));
  }
  if (!untraced.empty()) {
    result.obstacles.push_back(
        "--convert must keep to torch's operators, since autograd cannot follow it to " +
        listed(untraced));
  }
  NameList& remarks = result.obstacles.empty() ? result.notes : result.obstacles;
  if (!spare.empty())
    remarks.push_back("the port has no place for what --convert gives as " + listed(spare));
  if (!unread.empty()) remarks.push_back("--convert never read the reference's " + listed(unread));
  note_own_buffers(own_buffers, result);
  find_copies(reference, converted, result);
  return result;
}

}  // namespace gradparity::port
