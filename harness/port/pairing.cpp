#include "port/pairing.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "judging/structure.h"
#include "reports/text.h"

namespace gradparity::port {
namespace {

using NameList = std::vector<std::string>;

/// All the names of each weight, keyed by the name under which the survey lists it.
std::map<std::string, NameList> aliases(const Evaluation& survey) {
  std::map<std::string, NameList> all;
  for (const Snapshot& weight : survey.weights) all[weight.name] = {weight.name};
  for (const auto& [alias, first] : survey.tied) all[first].push_back(alias);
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

/// Takes out of `ours` and `theirs` each pair for which `fits` holds.
template <class Item>
void take_pairs(std::vector<const Item*>& ours, std::vector<const Item*>& theirs,
                const auto& name_of, const auto& fits, std::vector<Pair>& pairs) {
  std::erase_if(theirs, [&](const Item* other) {
    const auto own =
        std::ranges::find_if(ours, [&](const Item* item) { return fits(*item, *other); });
    if (own == ours.end()) return false;
    pairs.push_back({name_of(**own), name_of(*other)});
    ours.erase(own);
    return true;
  });
}

template <class Item>
std::vector<const Item*> addresses(const std::vector<Item>& items) {
  std::vector<const Item*> all;
  all.reserve(items.size());
  for (const Item& item : items) all.push_back(&item);
  return all;
}

}  // namespace

const Snapshot* named(const std::vector<Snapshot>& tensors, const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &Snapshot::name);
  return found == tensors.end() ? nullptr : &*found;
}

int64_t elements(const Snapshot& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
}

std::string describe_shape(const Snapshot& port, const Snapshot& reference) {
  return fmt::format("{}: the port has [{}], the reference [{}]", port.name,
                     fmt::join(port.shape, ", "), fmt::join(reference.shape, ", "));
}

WeightPairing pair_weights(const Evaluation& port, const Evaluation& reference,
                           const Renames& rename) {
  std::map<std::string, const Snapshot*> theirs;
  for (const Snapshot& weight : reference.weights) theirs[weight.name] = &weight;
  for (const auto& [alias, first] : reference.tied) theirs[alias] = theirs[first];
  const std::map<std::string, NameList> own_names = aliases(port);

  WeightPairing result;
  std::map<std::string, std::string> claimed_names;
  std::map<const Snapshot*, std::string> claimed;
  std::set<std::string> tie_errors;
  NameList unpaired_buffers;
  for (const Snapshot& own : port.weights) {
    const bool parameter = own.role == Role::weight;
    const Snapshot* match = nullptr;
    std::string matched_as;
    for (const std::string& name : own_names.at(own.name)) {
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
    if (match != nullptr && match->shape == own.shape) {
      result.copied.push_back({own.name, match->name});
      if (parameter || match->role == Role::weight)
        result.compared.push_back({own.name, match->name});
    } else if (!parameter) {
      unpaired_buffers.push_back(own.name);
    } else if (match == nullptr) {
      result.port_only.push_back(own.name);
    } else {
      result.shape_errors.push_back({.kind = Kind::wrong_grad,
                                     .message = describe_shape(own, *match),
                                     .module = parent_of(own.name),
                                     .tensors = {own.name}});
    }
  }
  std::erase_if(result.compared, [&](const Pair& pair) { return tie_errors.contains(pair.port); });
  for (const Snapshot& other : reference.weights) {
    NameList& unpaired = other.role == Role::weight ? result.reference_only : unpaired_buffers;
    if (!claimed.contains(&other)) unpaired.push_back(other.name);
  }
  if (!unpaired_buffers.empty()) {
    result.notes.push_back("buffers that have no counterpart keep their own values: " +
                           some_of(unpaired_buffers));
  }
  return result;
}

std::vector<Pair> pair_inputs(const Evaluation& port, const Evaluation& reference,
                              const Renames& rename) {
  std::vector<const Input*> ours = addresses(port.inputs);
  std::vector<const Input*> theirs = addresses(reference.inputs);
  const auto name_of = [](const Input& input) { return input.values.name; };
  const auto same_name = [&](const Input& own, const Input& other) {
    return rename(name_of(own)) == name_of(other);
  };
  const auto same_kind = [](const Input& own, const Input& other) {
    return own.values.floating() == other.values.floating() &&
           own.values.shape.size() == other.values.shape.size();
  };
  std::vector<Pair> pairs;
  take_pairs(ours, theirs, name_of, same_name, pairs);
  // If any name matches, both sides use the same names, so the remaining inputs keep theirs.
  if (!pairs.empty()) {
    for (const Input* other : theirs) pairs.push_back({name_of(*other), name_of(*other)});
    return pairs;
  }
  take_pairs(ours, theirs, name_of, same_kind, pairs);
  if (!theirs.empty()) {
    throw UsageError{
        fmt::format("the port has no input like the reference's '{}': pair them with --rename",
                    name_of(*theirs.front()))};
  }
  return pairs;
}

std::vector<Pair> pair_outputs(const Evaluation& port, const Evaluation& reference,
                               const Renames& rename) {
  std::vector<const Snapshot*> ours = addresses(port.outputs);
  std::vector<const Snapshot*> theirs = addresses(reference.outputs);
  const auto name_of = [](const Snapshot& output) { return output.name; };
  std::vector<Pair> pairs;
  take_pairs(
      ours, theirs, name_of, [&](auto& own, auto& other) { return rename(own.name) == other.name; },
      pairs);
  take_pairs(
      ours, theirs, name_of,
      [](auto& own, auto& other) { return elements(own) == elements(other); }, pairs);
  return pairs;
}

}  // namespace gradparity::port
