#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/causes.h"
#include "cases/mode.h"
#include "cases/outcome.h"
#include "cases/shard.h"
#include "reports/experiments.h"

namespace gradparity {

// Every `serialize` lists a struct's members for the pipes between processes. Stored reports go
// through report_json.h instead.

struct Remedy {
  std::string text;
  bool verified = false;  ///< The case passed with `code`. Otherwise it is advice.
  std::string code;       ///< Python for this model, to run once checkpointing is on; or empty.

  bool operator==(const Remedy&) const = default;
  void serialize(auto& archive) { archive(text, verified, code); }
};

enum class FactKind {
  forwards_differ,
  recomputation_differs,
  graph_cut,
  backward_differs,
  operator_refuses,
  not_checkpointed  ///< The values agree, and checkpointing does not run as it was asked to.
};

template <>
struct Names<FactKind> {
  static constexpr std::string_view what = "kind of fact";
  static constexpr std::array values{"forwards-differ",  "recomputation-differs",
                                     "graph-cut",        "backward-differs",
                                     "operator-refuses", "not-checkpointed"};
};

/// Where the two sides first part. It was observed, so it holds whatever the cause is.
struct Fact {
  FactKind kind = FactKind::backward_differs;
  std::string text;
  std::string op;
  std::string module;
  std::string file;
  int line = 0;
  std::vector<std::string>
      origin;  ///< The differing value followed back, a sentence for each step.

  bool operator==(const Fact&) const = default;
  void serialize(auto& archive) { archive(kind, text, op, module, file, line, origin); }
};

/// Strings are empty, and `line` is 0, where unknown.
struct Finding {
  Kind kind = Kind::crash;
  Cause cause = Cause::unknown;
  std::string message;
  std::string module;
  std::string file;
  int line = 0;
  std::string source;                 ///< The text of that line.
  std::vector<std::string> tensors;   ///< The gradients or buffers that it is about.
  std::vector<std::string> evidence;  ///< What was seen and tried, a sentence each.
  std::optional<Remedy> remedy;
  std::optional<double> error;  ///< The relative error of the tensor that the message names.
  std::optional<Fact> fact;
  std::string script;  ///< The path, within a report's folder, of its case's script.

  bool operator==(const Finding&) const = default;
  void serialize(auto& archive) {
    archive(kind, cause, message, module, file, line, source, tensors, evidence, remedy, error,
            fact, script);
  }
};

/// Each tensor that takes a gradient counts once: as compared, missing or unused. The wrong ones
/// are among the compared.
struct GradCounts {
  int compared = 0;
  int missing = 0;
  int wrong = 0;
  int unused = 0;

  bool operator==(const GradCounts&) const = default;
  void serialize(auto& archive) { archive(compared, missing, wrong, unused); }
};

/// Bytes of the tensors that one pass made.
struct Memory {
  int64_t control = 0;  ///< Alive when backward starts.
  int64_t checkpointed = 0;
  int64_t control_peak = 0;  ///< The most at any time, through backward and with the gradients.
  int64_t checkpointed_peak = 0;

  bool operator==(const Memory&) const = default;
  void serialize(auto& archive) { archive(control, checkpointed, control_peak, checkpointed_peak); }
};

/// The gradients of one repeated block, or of one module outside the blocks, against the control.
struct LayerError {
  std::string layer;
  double error = 0;  ///< Norm of the difference over norm of the control; finite.
  int missing = 0;

  bool operator==(const LayerError&) const = default;
  void serialize(auto& archive) { archive(layer, error, missing); }
};

/// How a case stands against the expectations that were applied to its report.
enum class Expectation { none, known, new_failure, changed_cause, unexpected_pass, changed_kinds };

template <>
struct Names<Expectation> {
  static constexpr std::string_view what = "expectation";
  static constexpr std::array values{"none",          "known",           "new-failure",
                                     "changed-cause", "unexpected-pass", "changed-kinds"};
};

/// What a case compares. Only the first has a mode that gradparity applied.
enum class Compared { checkpointing, port, command };

template <>
struct Names<Compared> {
  static constexpr std::string_view what = "comparison";
  static constexpr std::array values{"checkpointing", "port", "command"};
};

struct CaseResult {
  Mode mode;
  Status status = Status::error;
  std::string reason;   ///< Why it is unsupported, inconclusive or an error.
  std::string cleared;  ///< For a pass, its `experiments` in words, such as "equal bits".
  GradCounts grads;
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  std::optional<Memory> memory;
  int regions = 0;                     ///< Checkpointed regions in one step.
  std::vector<Checkpoint> flavours;    ///< Of those regions: reentrant, non-reentrant or both.
  std::vector<std::string> uncovered;  ///< Repeated blocks that ran outside every region.
  std::vector<std::string> unreached;  ///< Repeated blocks that the inputs never reached.
  std::vector<LayerError> layers;      ///< In model order; empty when all gradients are bit-equal.
  std::string output;                  ///< What the subject printed in this case.
  std::string reproduce;
  double seconds = 0;
  Expectation expectation = Expectation::none;
  std::vector<Cause> expected_causes;  ///< What the expectations name for this case.
  std::vector<Measurement> experiments;
  Compared compared = Compared::checkpointing;
  std::string script_text;  ///< Plain PyTorch that shows its findings.
  bool taken_over =
      false;  ///< From an earlier report, since nothing that it depends on has changed.

  bool operator==(const CaseResult&) const = default;
  void serialize(auto& archive) {
    each_axis([&](auto axis) { archive(mode.*axis); });
    archive(status, reason, cleared, grads, findings, notes, memory, regions, flavours, uncovered,
            unreached, layers, output, reproduce, seconds, expectation, expected_causes,
            experiments, compared, script_text, taken_over);
  }
};

struct ModelResult {
  std::string subject;
  std::string model_class;
  int64_t parameters = 0;
  std::vector<std::string> notes;
  std::string output;  ///< What the subject printed while it was built.
  std::vector<CaseResult> cases;
  std::string config;  ///< The config that it was built with, as JSON; empty if it has none.

  bool operator==(const ModelResult&) const = default;
};

struct Report {
  std::map<std::string, std::string> environment;  ///< Library versions, the device and the seed.
  std::vector<ModelResult> models;
  std::optional<Share> share;  ///< Set when this is one shard of a run.

  bool operator==(const Report&) const = default;
};

/// The first status that any of its cases has, in the order of Status.
Status status(const ModelResult& model);

/// Whether any of its cases was.
bool is_taken_over(const ModelResult& model);

/// Whether it passed or failed.
bool judged(const CaseResult& result);

/// The causes of its findings, sorted, each once.
std::vector<Cause> causes(const CaseResult& result);
std::vector<Cause> causes(const ModelResult& model);

/// The kinds of its findings that have this cause, sorted, each once.
std::vector<Kind> kinds_with(const CaseResult& result, Cause cause);

/// The modes with a named variant that an `as-configured` case stands for. Stored expectations and
/// reports from before that value existed know the case by these. Empty for any other case.
std::vector<Mode> explicit_variant_modes(const CaseResult& result);

/// What the case counts as for the run: an unexpected pass as `fail`, a known failure as `pass`,
/// and a known error or inconclusive case as `unsupported`, since it shows nothing.
Status counts_as(const CaseResult& result);

/// The first that any of its cases counts as, in the order of Status.
Status counts_as(const ModelResult& model);

/// By counts_as: 1 for a failure; else 3 for an error, an inconclusive or nothing judged; else 0.
int exit_status(const Report& report);

}  // namespace gradparity
