#include "diagnosis/compiled.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnosis/fact.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/effect.h"
#include "judging/verdict.h"

namespace gradparity {
namespace {

constexpr const char* kBudget = "torch._functorch.config.activation_memory_budget";
constexpr const char* kDynamicShapes = "torch._dynamo.config.automatic_dynamic_shapes";

RemedyCode setting(const std::string& variable, const std::string& value, const std::string& text) {
  RemedyCode remedy = remedies::statement(fmt::format("{} = {}", variable, value), text).front();
  remedy.globals = {variable};
  return remedy;
}

/// The operators of a compiled graph cannot be traced, so such a fact names none.
Fact graph_fact(FactKind kind, const std::string& text, const Site& site) {
  return fact_at(kind, text, "", "", site);
}

/// The first graph that recomputes, or else the first of all, or null.
const GraphRun* main_graph(const Observation& run) {
  if (run.steps.empty() || run.steps.front().graphs.empty()) return nullptr;
  const std::vector<GraphRun>& graphs = run.steps.front().graphs;
  const auto found = std::ranges::find_if(graphs, &GraphRun::recomputes);
  return found == graphs.end() ? graphs.data() : &*found;
}

/// A non-reentrant recomputation must save what its forward saved, so it needs the same graphs.
std::optional<Diagnosis> recompiled(const Observation& run) {
  for (const StepRecord& step : run.steps) {
    for (const GraphRun& graph : step.graphs) {
      if (graph.span < 0 || !step.spans[graph.span].is_recompute) continue;
      const Region& region = step.regions[step.spans[graph.span].region];
      const auto is_same = [&](const GraphRun& other) {
        return other.span == region.span && other.graph == graph.graph;
      };
      if (region.reentrant() || std::ranges::any_of(step.graphs, is_same)) continue;
      return Diagnosis{
          .cause = Cause::recompiled,
          .module = run.path(region.module),
          .site = region.site,
          .remedies = {setting(kDynamicShapes, "False",
                               "Give each shape a graph of its own, so that no other fits it.")},
          .fact = graph_fact(FactKind::recomputation_differs,
                             fmt::format("{} is recomputed by a graph that its forward did not run",
                                         describe_region(run, step, region)),
                             graph.site)};
    }
  }
  return {};
}

bool has_finding(DiagnosisContext& context, Role role, const std::string& name) {
  return std::ranges::any_of(context.faults(), [&](const Key& key) {
    return key.step == 0 && key.role == role && key.name.starts_with(name);
  });
}

/// The forwards agree, and torch's generator ends up elsewhere. So the backward has drawn from it.
std::optional<Diagnosis> drawn_anew(DiagnosisContext& context, const GraphRun& graph) {
  if (!graph.recomputes() || has_finding(context, Role::loss, "") ||
      !has_finding(context, Role::discrete_state, "torch"))
    return {};
  Diagnosis found{
      .cause = Cause::rng_not_replayed,
      .site = graph.site,
      .fact = graph_fact(FactKind::recomputation_differs,
                         "the compiled backward draws random numbers anew", graph.site)};
  if (!graph.has_budget) return found;
  if (const FeatureUse* line = first_use(context.description(), Feature::memory_budget))
    found.site = line->site;
  const std::string text =
      "Put torch's checkpoint around each block, in the place of a memory budget.";
  found.remedies = {remedies::combined(
      {remedies::wrap_blocks(context, text).front(), setting(kBudget, "1.0", text)})};
  found.remedies.front().text = text;
  return found;
}

Diagnosis compiled_only(DiagnosisContext& context, const Site& graph) {
  Diagnosis found{.cause = Cause::compiled_only, .site = graph};
  if (const std::optional<Failure>& failure = context.run().failure) {
    if (!failure->site.file.empty()) found.site = failure->site;
    found.module = context.run().path(failure->module);
    found.fact = graph_fact(
        FactKind::operator_refuses,
        failure->backward ? "the compiled backward raises" : "the compiled forward raises",
        found.site);
  } else if (context.value_kinds().empty()) {
    found.fact = {FactKind::not_checkpointed, "no loss, gradient or state differs"};
  } else if (has_finding(context, Role::loss, "")) {
    found.fact =
        graph_fact(FactKind::forwards_differ, "the compiled graphs give another loss", graph);
  } else {
    found.fact =
        graph_fact(FactKind::backward_differs,
                   "the first losses agree, and the compiled backward gives other results", graph);
  }
  found.remedies = remedies::uncompiled_regions(context);
  return found;
}

}  // namespace

bool shows_failure(DiagnosisContext& context, const CaseResult& other) {
  const DiagnosisContext there(context.trials, context.trial, other);
  if (!context.value_kinds().empty()) return !there.value_kinds().empty();
  return std::ranges::any_of(kinds_of(other), [&](Kind kind) { return context.has(kind); });
}

std::string describe_backends(DiagnosisContext& context, bool shows_eagerly) {
  const GraphRun* graph = main_graph(context.run());
  const bool shows =
      (graph != nullptr && graph->backend == "aot_eager") ||
      shows_failure(context, judge(context.trials,
                                   against_control(with(context.trial, Intervention::aot_eager))));
  if (shows == shows_eagerly) {
    return shows ? "It also shows in eager mode and with the aot_eager backend."
                 : "It shows neither in eager mode nor with the aot_eager backend.";
  }
  return shows ? "It shows with the aot_eager backend, and not in eager mode."
               : "It also shows in eager mode, though not with the aot_eager backend.";
}

Diagnosis find_compilers_part(DiagnosisContext& context) {
  const GraphRun* graph = main_graph(context.run());
  std::optional<Diagnosis> found = recompiled(context.run());
  if (!found && graph != nullptr) found = drawn_anew(context, *graph);
  if (!found) found = compiled_only(context, graph == nullptr ? Site{} : graph->site);
  found->kinds = kinds_of(context.failed);
  return *found;
}

}  // namespace gradparity
