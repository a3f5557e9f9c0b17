#pragma once

#include <gradparity/observer.h>

#include "state.h"
#include "tuning.h"

namespace gradparity::native {

Flavour flavour_of(Checkpoint checkpoint);

/// Records the modules, regions and operators of one trial, and makes the interventions that
/// concern them. It observes for as long as it lives.
class Probe : RegionObserver, ModuleObserver {
 public:
  Probe(const Subject& subject, const Tree& tree, const Tuner& tuner, const Trial& trial,
        at::Device device, Recorder& recorder);
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() override;

  void begin_pass() {
    planned_ = 0;
    functions_.clear();
  }
  /// Runs `body` as a call of the module with this index.
  void within_module(int module, const std::function<void()>& body);
  [[nodiscard]] bool in_backward() const { return backwards_ > 0; }
  /// The handler for an OperatorMode.
  void run(Operator& call);

 private:
  void plan(CheckpointCall& call, Tensors& inputs) override;
  void begin(const CheckpointCall& call, Phase phase, const Tensors& inputs) override;
  void end(const CheckpointCall& call, Phase phase, const Tensors* outputs) override;
  void begin_backward(bool chosen) override;
  void end_backward() override;
  void enter(const torch::nn::Module& module, at::Tensor& input) override;
  void leave(const torch::nn::Module& module, const Tensors* outputs) override;

  /// The addresses of a region's results. Holding the tensors themselves would keep them alive.
  using Results = std::vector<uint64_t>;

  void open_span(int region, bool is_recompute, std::optional<uint64_t> function = {});
  void close_span(bool raised, const Results& results);
  /// Before each event: ends and begins the spans of custom Functions. See functions.cpp.
  void follow_functions();
  void end_function(bool raised);
  void ran_in_function(const Operator& call);
  void enter_module(int module);
  void leave_module(bool raised);
  void watch_gradients(int region, const Tensors& outputs);
  void intervene(CheckpointCall& call, Tensors& inputs);
  /// The index of the call's region, or -1 if it was made in an earlier step.
  [[nodiscard]] int region_of(const CheckpointCall& call) const;
  [[nodiscard]] int unannounced_module(const Operator& call) const;

  struct Known {
    int region = -1;
    size_t step = 0;
  };

  struct OpenSpan {
    int region = -1;
    bool is_recompute = false;
    int backwards = 0;
    bool grad_enabled = true;          ///< When the span began.
    std::optional<uint64_t> function;  ///< The sequence number of a custom Function's node.
  };

  const Tree& tree_;
  const Tuner& tuner_;
  const Trial& trial_;
  Recorder& recorder_;
  Tracer tracer_;
  StateWatcher state_;
  std::map<uint64_t, Known> regions_;
  int planned_ = 0;
  Site last_site_;
  /// True while a checkpoint is doing its own work, before it calls the region's function.
  bool opening_ = false;
  std::vector<int> modules_{-1};
  int backwards_ = 0;                        ///< Runs of the engine that have not ended.
  std::vector<OpenSpan> spans_{OpenSpan{}};  ///< The first stands for the step itself.
  std::map<uint64_t, int> functions_;        ///< The region of each custom Function, by its node.
  /// As the last operator of the running Function left them.
  Results last_results_;
  uint64_t last_node_ = 0;
};

}  // namespace gradparity::native
