#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/request.h"
#include "recording/observation.h"
#include "recording/trial.h"

namespace gradparity {

/// How far a trial has come. It lives in shared memory, so that it outlasts a rank that dies.
struct Progress {
  int step = -1;
  bool backward = false;
  bool collecting = false;  ///< The passes of the step are over, so only gradparity's code runs.
  bool compiling = false;
  int64_t events = 0;  ///< Since the step, or its backward, began.
};

/// Null for a tensor that is not present. Only tensors on the CPU.
Snapshot snapshot_of(Role role, const std::string& name, const DLTensor* values);

/// Builds an Observation from a host's events, giving each its module, span and phase.
class Recorder {
 public:
  Recorder(Progress& progress, Tracing tracing) : progress_(progress), tracing_(tracing) {
    progress_ = {};
  }

  // From whatever drives the steps: the engine, or a training script.
  void begin_step();
  void begin_pass();
  void end_pass();
  void end_step();
  Observation finish(std::optional<Failure> failure);

  // While the model is set up.
  void describe(std::vector<ModuleInfo> modules, std::vector<ParameterInfo> parameters);
  void note(const std::string& text);
  void fix_flavour() { observation_.flavour_fixed = true; }
  void facts(SubjectFacts facts) { observation_.facts = std::move(facts); }
  void subject_code(SubjectCode code) { observation_.code = std::move(code); }
  void program(std::string name) { observation_.program = std::move(name); }
  void never_stepped(std::vector<std::string> names) {
    observation_.never_stepped = std::move(names);
  }
  void output_bits(int bits) { observation_.output_bits = bits; }
  /// Remembers a weight by its fingerprint, so that it is recorded only if a step changes it.
  void initial_weight(const std::string& name, uint64_t fingerprint) {
    weights_[name] = fingerprint;
  }
  [[nodiscard]] bool weight_changed(const std::string& name, uint64_t fingerprint) const;

  // While a pass runs. `raised` means that an exception is propagating. What a distributed wrapper
  // allocates before it calls the model is not counted: it is no activation, and the wrapper's
  // threads free it at unpredictable times.
  static void in_wrapper(bool inside);
  void enter(int module);
  /// Of the module that was entered last.
  void call_site(Site site) { step().calls.back().site = std::move(site); }
  void leave(bool raised);
  [[nodiscard]] bool in_backward() const { return here().backward; }
  /// Gives the region's index. The host fills in Region's members down to `outputs`.
  int add_region(Region region);
  [[nodiscard]] size_t step_number() const { return observation_.steps.size(); }
  Region& region(int index) { return step().regions.at(index); }
  void open_span(int region, bool is_recompute);
  void span_inputs(std::vector<Value> inputs);
  /// Adds a tensor to the result of the open span, by its fingerprint.
  void span_result(uint64_t fingerprint);
  /// `results` are the addresses of the storages that the region returns.
  void close_span(bool raised, bool stopped_early, const std::vector<uint64_t>& results);
  /// Reports the gradient seen at a region's outputs; the highest OutputGradient so far is kept. A
  /// report for a region of an earlier step is ignored.
  void output_gradient(size_t step, int region, OutputGradient gradient);
  void batch_storage(uint64_t address) { memory_.batch_storages.push_back(address); }
  void buffer_storage(uint64_t address) { memory_.buffer_storages.push_back(address); }
  /// Any run of the autograd engine. `partial` is the site of one for chosen tensors. Throws if
  /// the runs nest without end, which would take all of the time limit or of the memory.
  void begin_backward(const std::optional<Site>& partial);
  void end_backward();
  /// Call once the forward's temporaries are gone. `device` is where the model runs.
  void end_forward(Device device);
  /// Saved tensors that were moved off the device count as held. Call it after `end_forward`.
  void offloaded(int64_t bytes) { memory_.held += memory_.held < 0 ? 0 : bytes; }
  void accumulated(const std::string& parameter);
  void compiling(bool is_compiling) { progress_.compiling = is_compiling; }
  /// Code under torch.compile is called.
  void compiled_call(bool is_compiled, bool has_memory_budget);
  /// The host fills in its members down to `has_budget`.
  void graph(GraphRun graph);
  /// The HLO text of a pass, before and after the compiler's optimisations.
  void compiled(const std::string& traced, const std::string& optimised);

  /// Gives the operator's index.
  int op(Op op);
  /// A report for an operator of an earlier step is ignored.
  void op_gradient(size_t step, int op, double norm);
  void name_tensor(uint64_t id, const std::string& name) {
    observation_.tensor_names.try_emplace(id, name);
  }
  void feature(FeatureUse use);
  void change(Change change) { step().changes.push_back(std::move(change)); }
  void retained(RetainedTensor tensor) { step().retained.push_back(std::move(tensor)); }
  void write(Write write);

  /// Null for a gradient that is None. Only tensors on the CPU. See Snapshot for the last four.
  void tensor(Role role, const std::string& name, const DLTensor* values, bool is_new = false,
              std::string text = "", bool is_activation = false, bool is_loop_variable = false);

 private:
  struct Place {
    int module = -1;
    int span = -1;
    bool backward = false;
  };
  struct OpenSpan {
    int index = -1;
    int64_t allocated = 0;
  };

  StepRecord& step();
  [[nodiscard]] Place here() const;
  void pass_exception(bool raised);
  void mark_recomputed();
  void begin_recomputing(bool outermost);
  void end_recomputing();
  void tag_recomputation() const;
  [[nodiscard]] bool is_outermost(const Region& region);

  Progress& progress_;
  Tracing tracing_;
  Observation observation_;
  std::map<std::string, uint64_t> weights_;
  std::vector<int> modules_;
  std::vector<OpenSpan> spans_;
  int backwards_ = 0;
  std::vector<bool> partial_;  ///< For each open backward, whether it has `inputs=`.
  /// For each module call and recomputation that is open in the backward, `backwards_` as it began.
  std::vector<int> recomputing_;
  bool backward_advanced_ = true;  ///< A gradient has come since the last recomputation began.
  bool forward_over_ = false;
  bool counting_ = false;
  std::optional<Place> raised_at_;
  std::string out_of_resources_;
  PassMemory memory_;
};

}  // namespace gradparity
