#include "diagnosis/remedies.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnosis/python_code.h"
#include "judging/structure.h"
#include "python_templates.h"
#include "reports/text.h"

namespace gradparity::remedies {
namespace {

constexpr std::string_view kOfModules = "module.";
constexpr size_t kMostListed = 2;

std::string filled(const python::Values& values) {
  return python::fill(templates::remedies_py_in, values);
}

std::string joined(std::vector<std::string> parts, std::string_view separator = "\n\n") {
  std::erase(parts, "");
  return join(parts, separator);
}

RemedyCode with_imports(RemedyCode remedy) {
  remedy.code = joined({python::imports_for(remedy.code), remedy.code});
  return remedy;
}

/// The loop that puts `checkpoint` around each block, with lists of blocks named as a whole.
std::string wrapping_blocks(DiagnosisContext& context, const std::vector<std::string>& blocks,
                            const std::string& checkpoint, const std::string& options) {
  if (blocks.empty()) return "";
  std::vector<std::string> lists;
  for (const std::string& block : blocks) add_new(lists, {parent_of(block)});
  const std::vector<ModuleInfo>& modules = context.description().modules;
  const bool are_whole_lists = std::ranges::all_of(modules, [&](const ModuleInfo& module) {
    if (std::ranges::contains(lists, module.path)) return module.kind == ModuleKind::list;
    return !std::ranges::contains(lists, parent_of(module.path)) ||
           std::ranges::contains(blocks, module.path);
  });
  return filled({{"wrapped_blocks", python::literals(are_whole_lists ? lists : blocks)},
                 {"lists", python::flag(are_whole_lists)},
                 {"checkpoint", checkpoint},
                 {"options", options}});
}

std::string use_reentrant_option(bool reentrant) {
  return fmt::format(", use_reentrant={}", python_bool(reentrant));
}

/// The code that turns checkpointing on in the place of the trial. It is empty for a subject that
/// arrives with checkpointing on.
std::string enabling(DiagnosisContext& context, const SubjectCode& code, bool reentrant) {
  if (!context.trial.enables()) return "";
  if (!code.enable(reentrant).empty()) return code.enable(reentrant);
  return wrapping_blocks(context, context.trial.layout.wrapped, "torch.utils.checkpoint.checkpoint",
                         use_reentrant_option(reentrant));
}

/// `definition` defines `remedy`, which takes a checkpoint function and gives the one to use.
RemedyCode wrapping_checkpoints(DiagnosisContext& context, const std::string& definition,
                                const std::string& text, bool custom_too) {
  const std::vector<std::string> variables = checkpoint_variables(context.trace(), custom_too);
  if (variables.empty()) return {text};
  RemedyCode remedy{text, joined({definition, rebinding(variables, "remedy")})};
  for (const std::string& variable : variables) {
    if (!variable.starts_with(kOfModules)) remedy.globals.push_back(variable);
  }
  const std::optional<SubjectCode>& code = context.description().code;
  if (code && code->enable_reentrant.empty())
    remedy.wrapping = enabling(context, *code, traits(context.trial.mode.checkpoint).reentrant);
  return remedy;
}

Candidates with_use_reentrant(DiagnosisContext& context, bool reentrant, const std::string& text) {
  const std::optional<SubjectCode>& code = context.description().code;
  if (!code) return {{text}};
  Candidates all;
  const bool can_ask = code->enable_reentrant != code->enable_non_reentrant;
  const std::string enable = enabling(context, *code, reentrant);
  if (can_ask || (code->enable_reentrant.empty() && !enable.empty())) {
    all.push_back(with_imports({text, can_ask ? code->enable(reentrant) : enable, {}, true}));
  }
  const std::string option = fmt::format(R"("use_reentrant": {})", python_bool(reentrant));
  RemedyCode forced = wrapping_checkpoints(context, filled({{"option", option}}), text, false);
  if (!forced.code.empty()) {
    forced.code = joined({enable, forced.code});
    forced.enables = true;
    all.push_back(with_imports(forced));
  }
  // A checkpoint of the subject's own has no such option.
  if (!reentrant &&
      checkpoint_variables(context.trace(), false) != checkpoint_variables(context.trace(), true)) {
    std::ranges::copy(wrap_blocks(context, text), std::back_inserter(all));
  }
  if (all.empty()) all.push_back({text});
  return all;
}

/// The name of the attribute if the state is directly one of a module, or else empty.
std::string attribute_of_module(const Observation& trace, const ExternalState& state) {
  const std::string name = state.name.substr(state.name.rfind('.') + 1);
  const std::string expected = fmt::format(
      "attribute({}, {})", python::submodule(trace.path(state.module)), python::literal(name));
  return state.module >= 0 && state.accessors == expected ? name : "";
}

RemedyCode updating_once(const Observation& trace, const std::vector<ExternalState>& states) {
  std::map<std::string, std::vector<std::string>> by_class;
  for (const ExternalState& state : states) {
    const std::string name = attribute_of_module(trace, state);
    if (name.empty()) return {};
    add_new(by_class[trace.modules.at(state.module).type], {name});
  }
  std::vector<std::string> branches;
  branches.reserve(by_class.size());
  for (const auto& [type, names] : by_class) {
    branches.push_back(fmt::format("if type(module).__name__ == {}:\n    update_once(module, {})",
                                   python::literal(type), python::literals(names)));
  }
  return with_imports({"Keep the recomputation from updating that state a second time.",
                       filled({{"once_classes", join(branches, "\n")}})});
}

/// The entries of a list of accessors. What many modules of one class have becomes one entry.
std::string accessor_list(const Observation& trace, const std::vector<ExternalState>& states) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> groups;
  for (const ExternalState& state : states) {
    if (state.accessors.empty()) return "";
    std::string general = state.accessors;
    const std::string owner = python::submodule(trace.path(state.module));
    const size_t at = state.module > 0 ? general.find(owner) : std::string::npos;
    const bool is_of_module = at != std::string::npos;
    if (is_of_module) general.replace(at, owner.size(), "module");
    add_new(groups[{is_of_module ? trace.modules[state.module].type : "", general}],
            {state.accessors + ','});
  }
  std::vector<std::string> entries;
  for (const auto& [key, members] : groups) {
    const auto& [type, general] = key;
    const auto of_class = std::ranges::count(trace.modules, type, &ModuleInfo::type);
    if (members.size() > kMostListed && std::ssize(members) == of_class) {
      entries.push_back(
          fmt::format("*({} for module in model.modules()\n  if type(module).__name__ == {}),",
                      general, python::literal(type)));
    } else {
      add_new(entries, members);
    }
  }
  return join(entries, "\n");
}

}  // namespace

Candidates non_reentrant(DiagnosisContext& context, const std::string& why) {
  return with_use_reentrant(context, false, "Use non-reentrant checkpointing" + why + '.');
}

Candidates reentrant(DiagnosisContext& context, const std::string& why) {
  return with_use_reentrant(context, true, "Use reentrant checkpointing" + why + '.');
}

Candidates with_option(DiagnosisContext& context, const std::string& keyword,
                       const std::string& value, const std::string& text) {
  const std::string option = python::literal(keyword) + ": " + value;
  return {with_imports(wrapping_checkpoints(context, filled({{"option", option}}), text, false))};
}

Candidates wrap_blocks(DiagnosisContext& context, const std::string& text) {
  const std::optional<SubjectCode>& code = context.description().code;
  const std::string loop =
      wrapping_blocks(context, context.trial.layout.blocks, "torch.utils.checkpoint.checkpoint",
                      use_reentrant_option(false));
  if (!code || loop.empty()) return {{text}};
  return {with_imports({text, joined({code->disable, loop}), {}, true})};
}

Candidates replace_function(DiagnosisContext& context, const Region& custom,
                            const std::string& text) {
  Candidates all = wrap_blocks(context, text);
  const std::optional<SubjectCode>& code = context.description().code;
  if (!code || !custom.handed_code || custom.variable.empty()) return all;
  // Many also take counts, flags and the parameters, which they do not hand on to the function.
  for (const char* filter :
       {"", " if torch.is_tensor(each) and not isinstance(each, torch.nn.Parameter)"}) {
    const std::string replacement =
        filled({{"custom_apply", rebinding({custom.variable}, "remedy")}, {"filter", filter}});
    RemedyCode remedy{text, joined({enabling(context, *code, true), replacement}), {}, true};
    if (!custom.variable.starts_with(kOfModules)) remedy.globals = {custom.variable};
    all.push_back(with_imports(remedy));
  }
  return all;
}

Candidates use_xla_checkpoint(DiagnosisContext& context, bool is_custom) {
  const std::string text = "Use torch_xla's checkpoint.";
  const std::optional<SubjectCode>& code = context.description().code;
  if (!code) return {{text}};
  RemedyCode remedy = wrapping_checkpoints(context, filled({{"xla", "on"}}), text, is_custom);
  if (remedy.code.empty()) return {remedy};
  remedy.code = joined({enabling(context, *code, true), remedy.code});
  remedy.enables = true;
  return {with_imports(remedy)};
}

Candidates hook_outputs(const std::vector<std::string>& modules, const std::string& new_output,
                        const std::string& text) {
  if (modules.empty()) return {{text}};
  return {with_imports(
      {text, filled({{"hooked_modules", python::literals(modules)}, {"new_output", new_output}})})};
}

Candidates uncompiled_regions(DiagnosisContext& context) {
  const std::string text = "Keep torch.compile out of the regions.";
  if (context.trace().steps.empty()) return {{text}};
  return {
      with_imports(wrapping_checkpoints(context, "remedy = torch.compiler.disable", text, false))};
}

Candidates no_early_stop(DiagnosisContext& context) {
  const std::string text = "Let each recomputation run to its end.";
  const std::string decorator = "torch.utils.checkpoint.set_checkpoint_early_stop(False)";
  Candidates all = statement(
      fmt::format(
          "forward = {}(type(model).forward)\nmodel.forward = functools.partial(forward, model)",
          decorator),
      text);
  all.push_back(with_imports(wrapping_checkpoints(context, "remedy = " + decorator, text, false)));
  return all;
}

Candidates copy_inputs(DiagnosisContext& context, const std::string& text) {
  Candidates all;
  // For an edit inside the region, after it, and both.
  for (const char* call : {"checkpoint(\n    lambda *inputs, **named: function(*clones(inputs), "
                           "**named), *args, **kwargs\n)",
                           "checkpoint(function, *clones(args), **kwargs)",
                           "checkpoint(\n    lambda *inputs, **named: function(*clones(inputs), "
                           "**named), *clones(args), **clones(kwargs)\n)"}) {
    all.push_back(
        with_imports(wrapping_checkpoints(context, filled({{"copying", call}}), text, true)));
  }
  return all;
}

Candidates copy_outputs(DiagnosisContext& context, const std::string& text) {
  const std::string definition =
      filled({{"copying", "clones(checkpoint(function, *args, **kwargs))"}});
  return {with_imports(wrapping_checkpoints(context, definition, text, true))};
}

Candidates restore_state(DiagnosisContext& context, const std::vector<ExternalState>& states,
                         bool is_updated, const std::string& text) {
  Candidates all;
  if (is_updated) {
    if (RemedyCode once = updating_once(context.trace(), states); !once.code.empty())
      all.push_back(std::move(once));
  }
  // Only autocast's own context empties its cache of casts, which would go stale otherwise.
  std::vector<ExternalState> others = states;
  Candidates parts;
  if (std::erase_if(others, [](auto& state) { return state.kind == StateKind::autocast; }) > 0)
    parts.push_back(wrapping_checkpoints(context, filled({{"autocast", "on"}}), text, true));
  if (!others.empty()) {
    const std::string list = accessor_list(context.trace(), others);
    if (list.empty() && all.empty()) all.push_back({text});
    if (list.empty()) return all;
    const std::string definition = joined({helpers_for(list), filled({{"state", list}})});
    parts.push_back(wrapping_checkpoints(context, definition, text, true));
  }
  if (parts.size() > 1) parts.back().code = joined({parts.front().code, parts.back().code});
  all.push_back(with_imports(parts.back()));
  return all;
}

Candidates only_with_grad() {
  return {with_imports({"Turn checkpointing off while gradients are off, as they are in generate.",
                        filled({{"only_with_grad", "on"}})})};
}

Candidates statement(const std::string& code, const std::string& text) {
  return {with_imports({text, code})};
}

std::string helpers_for(const std::string& accessors) {
  python::Values values;
  for (const std::string helper : {"attribute", "item", "contents", "modes"}) {
    values["uses_" + helper] = python::flag(accessors.find(helper + '(') != std::string::npos);
  }
  return filled(values);
}

std::vector<std::string> checkpoint_variables(const Observation& trace, bool custom_too) {
  std::vector<std::string> variables;
  for (const StepRecord& step : trace.steps) {
    for (const Region& region : step.regions) {
      const bool counts = region.kind != RegionKind::function || (custom_too && region.handed_code);
      if (counts && !region.variable.empty()) add_new(variables, lines_of(region.variable));
    }
  }
  return variables;
}

std::string rebinding(const std::vector<std::string>& variables, const std::string& wrapper) {
  std::vector<std::string> statements;
  for (const std::string& variable : variables) {
    std::string assignment = fmt::format("{0} = {1}({0})", variable, wrapper);
    if (variable.starts_with(kOfModules)) {
      assignment =
          fmt::format("for module in model.modules():\n    if {} in vars(module):\n        {}",
                      python::literal(variable.substr(kOfModules.size())), assignment);
    }
    statements.push_back(std::move(assignment));
  }
  return join(statements, "\n");
}

RemedyCode combined(const std::vector<RemedyCode>& remedies) {
  RemedyCode all;
  std::vector<std::string> enabling;
  std::vector<std::string> others;
  for (const RemedyCode& remedy : remedies) {
    add_new(remedy.enables ? enabling : others, {remedy.code});
    add_new(all.globals, remedy.globals);
    if (!remedy.enables && !remedy.wrapping.empty()) all.wrapping = remedy.wrapping;
  }
  if (all.wrapping.empty()) {
    all.code = joined({joined(enabling), joined(others)});
  } else {
    // The blocks must be wrapped in the checkpoint function that the others have changed.
    if (enabling.empty()) enabling = {with_imports({"", all.wrapping}).code};
    all.code = joined({joined(others), joined(enabling)});
  }
  all.enables = !enabling.empty();
  return all;
}

Trial applied(Trial trial, const RemedyCode& remedy) {
  trial.remedy_code = joined({trial.remedy_code, remedy.code});
  add_new(trial.remedy_globals, remedy.globals);
  // The host then neither turns checkpointing on nor changes its variant, so only the code acts.
  if (remedy.enables) trial.mode.checkpoint = Checkpoint::as_configured;
  return trial;
}

}  // namespace gradparity::remedies
