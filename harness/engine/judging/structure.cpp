#include "judging/structure.h"

#include <algorithm>
#include <map>
#include <set>

#include "judging/trace.h"

namespace gradparity {
namespace {

using Paths = std::vector<std::string>;

/// Adds the path and each of its ancestors.
void add_lineage(std::set<std::string>& paths, std::string path) {
  while (paths.insert(path).second && !path.empty()) path = parent_of(path);
}

/// The modules that hold parameters, as a tree.
class Tree {
 public:
  explicit Tree(const Observation& model) {
    std::set<std::string> weighted;
    for (const ParameterInfo& parameter : model.parameters)
      add_lineage(weighted, parent_of(parameter.name));
    for (const ModuleInfo& module : model.modules) {
      modules_[module.path] = &module;
      if (module.path.empty()) continue;
      parents_.insert(parent_of(module.path));
      if (weighted.contains(module.path)) children_[parent_of(module.path)].push_back(module.path);
    }
  }

  [[nodiscard]] Paths children(const std::string& path) const {
    const auto found = children_.find(path);
    return found == children_.end() ? Paths{} : found->second;
  }
  [[nodiscard]] ModuleKind kind(const std::string& path) const { return modules_.at(path)->kind; }

  /// The children that have children of their own and a sibling of the same class.
  [[nodiscard]] Paths alike(const std::string& path) const {
    Paths all = children(path);
    std::erase_if(all, [&](const std::string& child) { return !parents_.contains(child); });
    std::map<std::string, int> counts;
    for (const std::string& child : all) ++counts[modules_.at(child)->type];
    std::erase_if(all, [&](const auto& child) { return counts[modules_.at(child)->type] < 2; });
    return all;
  }

  /// Under `path`, what `pick` gives for the outermost modules for which it gives anything.
  void outermost(const std::string& path, const auto& pick, Paths& found) const {
    const Paths picked = pick(path);
    for (const std::string& child : children(path)) {
      if (std::ranges::contains(picked, child)) {
        found.push_back(child);
      } else {
        outermost(child, pick, found);
      }
    }
  }

 private:
  std::map<std::string, const ModuleInfo*> modules_;
  std::map<std::string, Paths> children_;
  std::set<std::string> parents_;
};

/// The modules that the forward called, in the order of their first calls.
Paths call_order(const Observation& run) {
  Paths order;
  std::set<int> seen;
  for (const StepRecord& step : run.steps) {
    for (const Call& call : step.calls) {
      if (!call.backward && seen.insert(call.module).second) order.push_back(run.path(call.module));
    }
  }
  return order;
}

/// The outermost called modules within `wanted`. A list of lists is never called itself.
Paths callable(const Tree& tree, const Paths& wanted, const Paths& called) {
  Paths found;
  for (const std::string& path : wanted) {
    const Paths some = std::ranges::contains(called, path)
                           ? Paths{path}
                           : callable(tree, tree.children(path), called);
    found.insert(found.end(), some.begin(), some.end());
  }
  return found;
}

/// The repeated blocks, or failing those the next best parts to checkpoint.
Paths wrappable(const Observation& survey, const Paths& called) {
  const Tree tree(survey);
  Paths siblings;
  tree.outermost("", [&](const std::string& path) { return tree.alike(path); }, siblings);
  for (const Paths& choice : {repeated_blocks(survey), siblings, tree.children("")}) {
    Paths found = callable(tree, choice, called);
    if (!found.empty()) return found;
  }
  return {""};
}

Paths adapter_targets(const Observation& survey, const Paths& called) {
  // A layer that is never called may have its weight read directly, which an adapter would miss.
  const std::set<std::string> used(called.begin(), called.end());
  const auto of_kind = [&](ModuleKind kind) {
    Paths paths;
    for (const ModuleInfo& module : survey.modules) {
      if (module.kind == kind && !module.path.empty() && used.contains(module.path)) {
        paths.push_back(module.path);
      }
    }
    return paths;
  };
  Paths targets = of_kind(ModuleKind::linear);
  // Such a layer may be a router that returns a tuple, so it is not the first choice.
  if (targets.size() < 2) {
    for (const std::string& path : of_kind(ModuleKind::custom_linear)) targets.push_back(path);
  }
  // One linear layer is the classifier of a convolutional network.
  if (targets.size() < 2) {
    for (const std::string& path : of_kind(ModuleKind::convolution)) targets.push_back(path);
  }
  return targets;
}

/// The parameters of whatever is entered before the middle block.
Paths bottom(const Observation& survey, const Paths& blocks, const Paths& called) {
  Paths ordered = called;
  std::erase_if(ordered, [&](const auto& path) { return !std::ranges::contains(blocks, path); });
  if (ordered.empty()) return {};
  const auto cut = std::ranges::find(called, ordered[ordered.size() / 2]);
  const std::set<std::string> below(called.begin(), cut);
  const std::set<std::string> all(called.begin(), called.end());
  Paths frozen;
  for (const ParameterInfo& parameter : survey.parameters) {
    std::string user = parent_of(parameter.name);
    while (!user.empty() && !all.contains(user)) user = parent_of(user);
    if (below.contains(user)) frozen.push_back(parameter.name);
  }
  return frozen;
}

Paths other_leaves(const Observation& survey) {
  std::set<std::string> names;
  for (const StepRecord& step : survey.steps) {
    for (const Snapshot& tensor : step.tensors) {
      if (tensor.role == Role::gradient && tensor.present) names.insert(tensor.name);
    }
  }
  for (const ParameterInfo& parameter : survey.parameters) names.erase(parameter.name);
  return {names.begin(), names.end()};
}

}  // namespace

bool within(std::string_view path, std::string_view ancestor) {
  return ancestor.empty() || path == ancestor ||
         (path.starts_with(ancestor) && path[ancestor.size()] == '.');
}

std::string parent_of(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

Paths repeated_blocks(const Observation& model) {
  Paths blocks;
  if (model.modules.empty()) return blocks;
  const Tree tree(model);
  const auto members = [&](const std::string& path) {
    if (tree.kind(path) == ModuleKind::sequence) return tree.alike(path);
    const Paths children = tree.children(path);
    return tree.kind(path) == ModuleKind::list && children.size() > 1 ? children : Paths{};
  };
  tree.outermost("", members, blocks);
  return blocks;
}

Layout plan_layout(const Observation& survey) {
  const Paths called = call_order(survey);
  Layout layout;
  layout.blocks = wrappable(survey, called);
  layout.adapted = adapter_targets(survey, called);
  layout.frozen = bottom(survey, layout.blocks, called);
  layout.wrapped = layout.blocks;
  layout.leaves = other_leaves(survey);
  return layout;
}

Paths accumulated_repeatedly(const StepRecord& step, const StepRecord& control) {
  Paths parameters;
  for (const auto& [parameter, spans] : step.accumulations) {
    const auto plain = control.accumulations.find(parameter);
    if (plain != control.accumulations.end() && spans.size() > plain->second.size()) {
      parameters.push_back(parameter);
    }
  }
  return parameters;
}

bool trains_inside(const Observation& run, const StepRecord& step, const Region& region) {
  return std::ranges::any_of(step.calls, [&](const Call& call) {
    if (call.span < 0 || !inside(step, call.span, region.span)) return false;
    return std::ranges::any_of(step.tensors, [&](const Snapshot& snapshot) {
      return snapshot.role == Role::gradient && within(snapshot.name, run.path(call.module));
    });
  });
}

int64_t recomputations_by_hooks(const Observation& run) {
  int64_t count = 0;
  for (const StepRecord& step : run.steps) {
    std::set<int> in_forward;
    for (const Call& call : step.calls) {
      if (!call.backward) in_forward.insert(call.module);
      if (call.backward && call.span < 0 && in_forward.contains(call.module)) ++count;
    }
  }
  return count;
}

int block_of(const StepRecord& step, const Region& region) {
  const auto call = std::ranges::find(step.calls, region.span, &Call::span);
  return call == step.calls.end() || region.span < 0 ? region.module : call->module;
}

Coverage coverage(const Observation& checkpointed, const Paths& blocks) {
  std::set<std::string> reached;
  std::set<std::string> covered;
  for (const StepRecord& step : checkpointed.steps) {
    for (const Call& call : step.calls) {
      add_lineage(reached, checkpointed.path(call.module));
      if (call.backward || is_in_region(step, call.span)) {
        add_lineage(covered, checkpointed.path(call.module));
      }
    }
    for (const Region& region : step.regions) {
      if (region.is_checkpoint() || region.bypassed)
        add_lineage(covered, checkpointed.path(region.module));
    }
  }
  Coverage result;
  for (const std::string& block : blocks) {
    if (covered.contains(block)) continue;
    (reached.contains(block) ? result.uncovered : result.unreached).push_back(block);
  }
  return result;
}

}  // namespace gradparity
