#pragma once

#include <string>
#include <vector>

#include "diagnosis/context.h"

// Remedies as Python for the model at hand. Each function gives candidates, the best first. Where
// the host runs no Python, a candidate has its text and no code.

namespace gradparity::remedies {

using Candidates = std::vector<RemedyCode>;

/// With the model's own enable method where that can ask for it.
Candidates non_reentrant(DiagnosisContext& context, const std::string& why = "");
Candidates reentrant(DiagnosisContext& context, const std::string& why);

/// Passes a keyword to each call of torch's checkpoint. `value` is Python source.
Candidates with_option(DiagnosisContext& context, const std::string& keyword,
                       const std::string& value, const std::string& text);

/// Turns the model's own checkpointing off, and puts torch's around each block.
Candidates wrap_blocks(DiagnosisContext& context, const std::string& text);

/// The same, or else torch's checkpoint in the very place of this custom Function.
Candidates replace_function(DiagnosisContext& context, const Region& custom,
                            const std::string& text);

Candidates use_xla_checkpoint(DiagnosisContext& context, bool is_custom);

/// A forward hook on each of these modules. `new_output` is Python source that may use `output`.
Candidates hook_outputs(const std::vector<std::string>& modules, const std::string& new_output,
                        const std::string& text);

/// Has torch.compile leave out the code inside each checkpoint.
Candidates uncompiled_regions(DiagnosisContext& context);

Candidates no_early_stop(DiagnosisContext& context);
Candidates copy_inputs(DiagnosisContext& context, const std::string& text);
Candidates copy_outputs(DiagnosisContext& context, const std::string& text);

/// Has each recomputation see this state as its forward did. `is_updated` if regions change it.
Candidates restore_state(DiagnosisContext& context, const std::vector<ExternalState>& states,
                         bool is_updated, const std::string& text);

/// Turns transformers' checkpointing off for as long as gradients are.
Candidates only_with_grad();

/// For a remedy that is one statement.
Candidates statement(const std::string& code, const std::string& text);

/// The definitions of the helpers that these accessors of ExternalState call.
std::string helpers_for(const std::string& accessors);

/// The variables through which the run reaches its checkpoints. See Region::variable.
std::vector<std::string> checkpoint_variables(const Observation& trace, bool custom_too);

/// Statements that give each of those variables the value `wrapper(its value)`.
std::string rebinding(const std::vector<std::string>& variables, const std::string& wrapper);

/// The remedies as one text, in the order in which they must run.
RemedyCode combined(const std::vector<RemedyCode>& remedies);

/// The trial that runs this code.
Trial applied(Trial trial, const RemedyCode& remedy);

}  // namespace gradparity::remedies
