#include "diagnosis/script.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "cases/deepspeed.h"
#include "diagnosis/python_code.h"
#include "diagnosis/remedies.h"
#include "diagnosis/trace_queries.h"
#include "judging/memory.h"
#include "judging/verdict.h"
#include "python_templates.h"
#include "reports/summary.h"
#include "reports/text.h"

namespace gradparity {
namespace {

using python::flag;
using python::literal;
using python::Values;

/// As in the script: a gradient counts as at least this share of the largest one.
constexpr double kSmallestShare = 0.02;
constexpr double kUsualTolerance = 1e-4;
/// The script has weights and losses of its own, so its errors are only near those of the trials.
constexpr double kMargin = 30;

/// The largest error between a trial and its control, as the script measures it.
double largest_error(TrialCache& trials, const Trial& trial, const std::set<Key>* only) {
  const std::vector<Delta> all = against_control(trial).compare(trials);
  const double floor = kSmallestShare * signal(trials.run(control_of(trial))).largest_norm;
  double largest = 0;
  for (const Delta& delta : all) {
    if (delta.relation == Relation::equal || (only != nullptr && !only->contains(delta.key)))
      continue;
    if (delta.relation != Relation::differs) {
      if (only != nullptr) return 1;
      continue;
    }
    const bool is_gradient = delta.key.role == Role::gradient;
    if (only == nullptr && !is_gradient && delta.key.role != Role::loss) continue;
    const double size = delta.difference.reference_norm + (is_gradient ? floor : 0);
    largest = std::max(largest, size > 0 ? delta.difference.error_norm / size : 1);
  }
  return largest;
}

/// Well below the fault, and if it can be, well above the rounding that is left with the remedy.
double tolerance(DiagnosisContext& context, const Verification& remedies) {
  double fault = largest_error(context.trials, context.trial, &context.faults());
  if (fault == 0) fault = 1;
  const Trial remedied = remedies::applied(context.trial, remedies::combined(remedies.chosen));
  const double rounding = remedies.passes ? largest_error(context.trials, remedied, nullptr) : 0;
  return std::max(std::min(kUsualTolerance, fault / kMargin),
                  std::min(rounding * kMargin, std::sqrt(rounding * fault)));
}

std::string summary(const std::vector<Diagnosis>& chain, const Trial& trial,
                    const std::string& subject) {
  std::vector<std::string> parts{
      python::comment(fmt::format("Subject: {}, in the mode {}.", subject, label(trial.mode)))};
  for (const Diagnosis& diagnosis : chain) {
    parts.push_back(python::comment(fmt::format("Cause: {}. {}. {}", name(diagnosis.cause),
                                                entry(diagnosis.cause).title,
                                                fact_sentences({.fact = diagnosis.fact}).front())));
  }
  return join(parts, "\n");
}

/// The modules that got adapters: by their last names if those pick no others, or else in full.
std::vector<std::string> lora_targets(const Observation& tuned, const Layout& layout) {
  const auto last_name = [](const std::string& path) { return path.substr(path.rfind('.') + 1); };
  std::set<std::string> adapted;
  std::vector<std::string> names;
  for (const ModuleInfo& module : tuned.modules) {
    if (last_name(module.path) != "base_layer") continue;
    adapted.insert(parent_of(module.path));
    add_new(names, {last_name(parent_of(module.path))});
  }
  if (adapted.empty()) return layout.adapted;
  const bool pick_others = std::ranges::any_of(tuned.modules, [&](const ModuleInfo& module) {
    return std::ranges::contains(names, last_name(module.path)) && !adapted.contains(module.path);
  });
  return pick_others ? std::vector(adapted.begin(), adapted.end()) : names;
}

void add_mode(const Trial& trial, const Observation& described, const Options& options,
              Values& values) {
  const Mode& mode = trial.mode;
  for (const AxisValue& chosen : axis_values(mode))
    values[fmt::format("{}={}", chosen.axis, chosen.value)] = "on";
  const StepTraits& step = traits(mode.step);
  const std::string_view half = traits(mode.precision).dtype;
  const std::string dtype = fmt::format("torch.{}", half.empty() ? "float32" : half);
  values["seed"] = std::to_string(options.seed);
  values["steps"] = std::to_string(trial.steps);
  values["cuda"] = flag(options.device == Device::cuda);
  values["other_thread"] =
      flag(traits(mode.backward).other_thread && options.device == Device::cpu);
  values["device"] = literal(name(options.device));
  values["autocast"] = has_autocast(mode.precision) && !trial.cast_weights ? dtype : "";
  values["dtype"] = dtype;
  values["peft"] = flag(mode.tuning == Tuning::lora || mode.tuning == Tuning::qlora);
  values["quantized"] = python::literals(trial.layout.adapted);
  values["weights_dtype"] = trial.cast_weights ? dtype : "";
  values["loss_scale"] = trial.loss_scale == 1 ? "" : fmt::format("{}", trial.loss_scale);
  values["backwards"] = step.backwards > 1 ? std::to_string(step.backwards) : "";
  values["forwards"] =
      step.forwards_per_backward > 1 ? std::to_string(step.forwards_per_backward) : "";
  values["moves_weights"] = flag(trial.move_weights);
  values["adapted"] = python::literals(lora_targets(described, trial.layout));
  values["frozen"] = python::literals(trial.layout.frozen);
  values["blocks"] = python::literals(trial.layout.blocks);
  values["leaves"] = flag(!trial.layout.leaves.empty());
  if (uses_zero(mode)) {
    int64_t elements = 0;
    for (const ParameterInfo& parameter : described.parameters) elements += parameter.elements;
    values["zero"] =
        literal(zero_setup(options.deepspeed_json, mode, options.device, elements).json);
  }
  if (uses_deepspeed_checkpoint(mode)) {
    values["deepspeed_options"] = literal(
        checkpoint_setup(options.deepspeed_json, mode.checkpoint, std::ssize(trial.layout.blocks))
            .json);
  }
  values["deepspeed"] = flag(uses_zero(mode) || uses_deepspeed_checkpoint(mode));
}

void add_ranks(DiagnosisContext& context, const Options& options, Values& values) {
  const Trial& trial = context.trial;
  const Parallel parallel = trial.mode.parallel;
  const ParallelTraits& wrapper = traits(parallel);
  const bool own_ranks = context.description().facts.makes_process_group;
  values["own_ranks"] = flag(own_ranks);
  values["wrapper"] = flag(parallel != Parallel::none);
  values["ranks"] = parallel != Parallel::none || own_ranks ? std::to_string(options.ranks) : "";
  values["shares_batches"] = flag(trial.shares_batches());
  values["ddp"] = flag(parallel != Parallel::none && !wrapper.sharded);
  values["ddp_options"] =
      fmt::format("find_unused_parameters={}, static_graph={}", python_bool(wrapper.finds_unused),
                  python_bool(wrapper.static_graph));
  values["fsdp"] = flag(parallel == Parallel::fsdp1 || parallel == Parallel::fsdp2);
  values["policy_dtype"] = trial.cast_weights ? values["dtype"] : "None";
  values["dtensors"] = flag(own_ranks || parallel == Parallel::fsdp2 || parallel == Parallel::tp);
  values["tensor_parallel"] = context.description().code.value_or(SubjectCode{}).tensor_parallel;
}

void add_compiler(DiagnosisContext& context, const Options& options, Values& values) {
  const std::string& backend = options.compile_backend;
  values["compiled"] = flag(context.run().is_compiled);
  values["backend"] = backend.empty() ? "" : "backend=" + literal(backend);
  values["eager_random"] = flag(context.trial.has(Intervention::eager_random));
  values["memory_budget"] = flag(context.run().has_memory_budget);
}

/// How the script turns checkpointing on for the one side.
void add_enabling(DiagnosisContext& context, const SubjectCode& code, Values& values) {
  const Trial& trial = context.trial;
  const CheckpointTraits& variant = traits(trial.mode.checkpoint);
  std::vector<std::string> variables = remedies::checkpoint_variables(context.trace(), false);
  if (variables.empty()) variables = {"torch.utils.checkpoint.checkpoint"};
  values["reentrant"] = python_bool(variant.reentrant);
  values["enable"] = trial.enables() ? code.enable(variant.reentrant) : "";
  values["wrapped"] =
      trial.enables() && values["enable"].empty() ? python::literals(trial.layout.wrapped) : "";
  values["use_variant"] = trial.forces_flavour() || variant.replaces_torch
                              ? remedies::rebinding(variables, "variant")
                              : "";
  values["turns_on"] = values["enable"] + values["wrapped"] + values["use_variant"];
}

/// How it turns off, for the other side, the checkpointing that the subject arrives with.
void add_disabling(DiagnosisContext& context, const SubjectCode& code, Values& values) {
  const Disabling& disabling = context.trial.layout.disabling;
  std::vector<std::string> plain;
  std::vector<std::string> inlined;
  const bool has_regions = !context.trial.layout.own_regions.empty();
  const Observation& control =
      has_regions ? context.trace(control_of(context.trial)) : context.description();
  for (const StepRecord& step : control.steps) {
    for (const Region& region : step.regions) {
      if (!region.bypassed) continue;
      if (region.variable.empty()) {
        values["composable"] = flag(region.kind != RegionKind::function);
      } else {
        add_new(region.kind == RegionKind::function ? inlined : plain, lines_of(region.variable));
      }
    }
  }
  values["disable"] = code.disable;
  values["plain_calls"] = remedies::rebinding(plain, "plain_call");
  values["inlined"] = remedies::rebinding(inlined, "inlined");
  values["hooks_off"] = flag(disabling.saved_tensor_hooks_off);
  values["turns_off"] = code.disable + values["plain_calls"] + values["inlined"] +
                        values["composable"] + values["hooks_off"] + values["memory_budget"];
}

/// The state that drifts, where a script can reach it. Parameters, buffers and generators are
/// always compared.
std::string drifting_state(DiagnosisContext& context) {
  std::set<std::string> names;
  for (const Key& key : context.faults()) {
    if (key.role == Role::state || key.role == Role::discrete_state) names.insert(key.name);
  }
  std::vector<std::string> entries;
  for (const StepRecord& step : context.trace().steps) {
    for (const Change& change : step.changes) {
      const std::string& accessors = change.state.accessors;
      const bool is_reachable = accessors.find("(model") != std::string::npos ||
                                accessors.find("(sys.") != std::string::npos;
      if (is_reachable && names.erase(change.state.name) > 0)
        entries.push_back(fmt::format("{}: {},", literal(change.state.name), accessors));
    }
  }
  return join(entries, "\n");
}

/// What the script checks beside losses, gradients and state.
void add_checks(DiagnosisContext& context, const std::vector<Diagnosis>& chain, Values& values) {
  values["state"] = drifting_state(context);
  values["state_helpers"] = remedies::helpers_for(values["state"]);
  values["checks_variant"] = flag(context.has(Kind::mode_ignored));
  values["counts_backwards"] = flag(context.has(Kind::mode_ignored) ||
                                    (context.has(Kind::crash) && runs_reentrant(context.run())));
  if (!context.has(Kind::ineffective)) return;
  const auto pass =
      measured_pass(context.run(), context.trials.run(control_of(context.trial)).main());
  if (!pass || chain.front().cause == Cause::switch_ignored) {
    values["checks_recomputation"] = "on";
    return;
  }
  const PassMemory& ours = pass->in(context.run());
  const PassMemory& plain = pass->in(context.trials.run(control_of(context.trial)).main());
  const auto kept = find_kept_memory(context.trials, context.trial);
  const bool by_peak = kept && kept->by_recomputation;
  const double share = by_peak ? static_cast<double>(ours.peak) / static_cast<double>(plain.peak)
                               : static_cast<double>(ours.held) / static_cast<double>(plain.held);
  values["by_peak"] = flag(by_peak);
  values["memory_limit"] = fmt::format("{:.2f}", 0.85 * std::min(share, 1.0));
}

}  // namespace

std::string write_script(TrialCache& trials, const Trial& trial,
                         const std::vector<Diagnosis>& chain, const Verification& remedies,
                         const std::string& subject, const Options& options) {
  DiagnosisContext context(trials, trial, judge(trials, against_control(trial)));
  const std::optional<SubjectCode>& code = context.description().code;
  if (!code || code->build.empty() || options.device == Device::xla ||
      trial.mode.checkpoint == Checkpoint::bmtrain)
    return "";
  const RemedyCode remedy = remedies::combined(remedies.chosen);
  Values values{{"summary", summary(chain, trial, subject)},
                {"build", code->build},
                {"needs_project", flag(code->build.find("project()") != std::string::npos)},
                {"smallest_share", fmt::format("{}", kSmallestShare)},
                {"tolerance", fmt::format("{:.0e}", tolerance(context, remedies))},
                {"remedy", remedy.code},
                {"remedy_enables", flag(remedy.enables)},
                {"imports", ""}};
  values["varies"] = trial.batch_cycle == 0 ? values["needs_project"] : "";
  add_mode(trial, context.description(), options, values);
  add_ranks(context, options, values);
  add_compiler(context, options, values);
  add_enabling(context, *code, values);
  add_disabling(context, *code, values);
  add_checks(context, chain, values);
  values["is_plain_pass"] = flag((values["autocast"] + values["forwards"] + values["zero"] +
                                  values["memory_limit"] + values["other_thread"])
                                     .empty());
  values["imports"] = python::imports_for(python::fill(templates::script_py_in, values));
  return python::fill(templates::script_py_in, values) + '\n';
}

}  // namespace gradparity
