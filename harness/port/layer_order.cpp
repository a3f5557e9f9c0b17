#include "port/layer_order.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "judging/structure.h"
#include "port/tensors.h"
#include "reports/text.h"

namespace gradparity::port {
namespace {

/// Where a forward first applies a parameter to something that comes from the batch.
struct Use {
  int depth = INT32_MAX;      ///< The most layers that lie between the batch and it.
  int64_t matrix_before = 0;  ///< The size of the last of those, which tells branches apart.
  int place = 0;              ///< In the trace.

  auto operator<=>(const Use&) const = default;
  [[nodiscard]] bool is_beside(const Use& other) const {
    return depth == other.depth && matrix_before == other.matrix_before;
  }
};

std::map<std::string, Use> first_uses(const Evaluation& survey) {
  struct Flow {
    bool from_batch = false;
    Use use{0};
    std::set<std::string> waiting;  ///< Parameters that it holds, and that have met no batch yet.
  };
  std::vector<Flow> flows;
  std::map<std::string, Use> uses;
  for (const TracedValue& value : survey.trace) {
    Flow flow{.from_batch = value.reads_batch,
              .waiting = {value.weights.begin(), value.weights.end()}};
    for (const int input : value.inputs) {
      flow.from_batch |= flows.at(input).from_batch;
      flow.use = std::max(flow.use, flows[input].use);
      flow.waiting.insert_range(flows[input].waiting);
    }
    if (flow.from_batch && !flow.waiting.empty()) {
      const Use here{++flow.use.depth, flow.use.matrix_before, static_cast<int>(flows.size())};
      for (const std::string& name : std::exchange(flow.waiting, {})) {
        uses.try_emplace(name, here);
        const Snapshot* weight = named(survey.weights, name);
        if (weight != nullptr && squeezed(weight->shape).size() > 1)
          flow.use.matrix_before = elements(*weight);
      }
    }
    flows.push_back(std::move(flow));
  }
  return uses;
}

/// A weight with its bias, or one parameter by itself.
struct Layer {
  std::string name;  ///< Of its module, or of the parameter where the module has others.
  std::vector<const Snapshot*> parameters;
  Use use;
};

/// The shapes of a layer's parameters, whichever way round a matrix is kept.
using Signature = std::vector<std::vector<int64_t>>;

std::map<Signature, std::vector<Layer>> layers_of(const Evaluation& survey,
                                                  const std::set<std::string>& names) {
  const std::map<std::string, Use> uses = first_uses(survey);
  std::vector<Layer> modules;
  for (const Snapshot& weight : survey.weights) {
    if (!names.contains(weight.name)) continue;
    const bool is_tied = std::ranges::contains(survey.tied | std::views::values, weight.name);
    const std::string owner = is_tied ? weight.name : parent_of(weight.name);
    if (modules.empty() || modules.back().name != owner) modules.push_back({owner});
    modules.back().parameters.push_back(&weight);
  }
  std::map<Signature, std::vector<Layer>> layers;
  int registered = 0;
  const auto add = [&](Layer layer) {
    Signature signature;
    // With no trace, the order in which the layers were made must do.
    if (uses.empty()) layer.use.depth = ++registered;
    for (const Snapshot* parameter : layer.parameters) {
      std::vector<int64_t>& shape = signature.emplace_back(squeezed(parameter->shape));
      if (shape.size() == 2) std::ranges::sort(shape);
      if (uses.contains(parameter->name)) layer.use = std::min(layer.use, uses.at(parameter->name));
    }
    layers[signature].push_back(std::move(layer));
  };
  for (const Layer& module : modules) {
    const auto& own = module.parameters;
    if (own.size() == 1 || (own.size() == 2 && own[1]->shape.size() == 1)) {
      add(module);
    } else {
      for (const Snapshot* parameter : own) add({parameter->name, {parameter}});
    }
  }
  for (auto& [signature, alike] : layers) std::ranges::stable_sort(alike, {}, &Layer::use);
  return layers;
}

/// The first letter of the part of its name that tells a layer from its neighbours: `q` for
/// `wq`, `to_q`, `q_proj` and `query`.
char initial(const Layer& layer) {
  static const RE2 usual("proj(ection)?|linear|layer|norm|^to_|^w|_");
  std::string name = layer.name.substr(layer.name.rfind('.') + 1);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  RE2::GlobalReplace(&name, usual, "");
  return name.empty() ? ' ' : name.front();
}

std::string names_of(std::span<const Layer> layers) {
  std::vector<std::string> names;
  for (const Layer& layer : layers) add_new(names, {in_any_block(layer.name)});
  return some_of(names, 4);
}

/// For layers that are alike and do not depend on each other, such as a gate and an up projection.
void order_alike(std::span<Layer> own, std::span<Layer> others, Reading& reading) {
  const auto initials = [](std::span<const Layer> layers) {
    return layers | std::views::transform(initial) | std::ranges::to<std::set>();
  };
  if (initials(own).size() == own.size() && initials(own) == initials(others) &&
      std::ranges::all_of(initials(own), [](unsigned char c) { return std::isalpha(c) != 0; })) {
    std::ranges::sort(own, {}, initial);
    std::ranges::sort(others, {}, initial);
    return;
  }
  int orders = 1;
  for (int count = 2; count <= std::min<int64_t>(std::ssize(own), 8); ++count) orders *= count;
  // Every block gets the same answer.
  const int answer =
      reading.ask(fmt::format("{} of {}", own.size(), names_of(own)), orders,
                  fmt::format("it is unclear which of the port's {} is which of the reference's {}",
                              names_of(own), names_of(others)));
  for (int count = 0; count < answer; ++count) std::ranges::next_permutation(own, {}, &Layer::use);
}

}  // namespace

std::string in_any_block(const std::string& name) {
  static const RE2 number(R"((^|\.)\d+\b)");
  std::string result = name;
  RE2::Replace(&result, number, R"(\1N)");
  return result;
}

std::set<std::string> used_parameters(const Evaluation& survey) {
  std::set<std::string> names;
  for (const TracedValue& value : survey.trace)
    names.insert(value.weights.begin(), value.weights.end());
  if (!names.empty()) return names;
  for (const Snapshot& weight : survey.weights) names.insert(weight.name);
  return names;
}

std::map<std::string, std::string> pair_by_order(const Evaluation& port,
                                                 const std::set<std::string>& own,
                                                 const Evaluation& reference,
                                                 const std::set<std::string>& others,
                                                 Reading& reading) {
  std::map<std::string, std::string> pairs;
  auto their_layers = layers_of(reference, others);
  for (auto& [signature, ours] : layers_of(port, own)) {
    std::vector<Layer>& theirs = their_layers[signature];
    if (ours.size() != theirs.size()) continue;
    for (size_t start = 0, end = 1; start < ours.size(); start = end++) {
      while (end < ours.size() && (ours[end].use.is_beside(ours[end - 1].use) ||
                                   theirs[end].use.is_beside(theirs[end - 1].use)))
        ++end;
      if (end - start > 1)
        order_alike(std::span(ours).subspan(start, end - start),
                    std::span(theirs).subspan(start, end - start), reading);
    }
    for (const auto& [layer, other] : std::views::zip(ours, theirs)) {
      for (const auto& [parameter, twin] : std::views::zip(layer.parameters, other.parameters))
        pairs[parameter->name] = twin->name;
      for (const Snapshot& buffer : port.weights) {
        if (buffer.role == Role::buffer && !layer.name.empty() &&
            parent_of(buffer.name) == layer.name)
          pairs[buffer.name] = other.name + buffer.name.substr(layer.name.size());
      }
    }
  }
  return pairs;
}

}  // namespace gradparity::port
