#pragma once

#include <functional>

#include "recording/allocations.h"
#include "recording/host.h"

namespace gradparity {

/// A host with no torch. Its model has one weight in a region of each kind that the trial asks for.
/// It is healthy, except as the self-test's model and under the name "faulty".
class ScriptedHost : public Host {
 public:
  /// These run in the worker that builds a subject, and in the process of each trial.
  std::function<void(const std::string& subject)> on_open = [](const auto&) {};
  std::function<void(const std::string& subject, const Trial&)> on_begin = [](auto&&...) {};
  bool sees_regions = true;

  std::vector<std::string> expand(const std::string& subject) override { return {subject}; }
  std::map<std::string, std::string> warm(const std::vector<Request>& /*requests*/) override {
    return {};
  }
  bool open(const std::string& subject, const Options& /*options*/) override {
    on_open(subject_ = subject);
    return false;
  }
  void open_self_test() override { subject_ = kSelfTest; }
  void evaluate(const port::Given& /*given*/, port::Evaluation& /*seen*/) override {}

  void begin(const Trial& trial, const Rank& /*rank*/, Recorder& recorder) override {
    trial_ = trial;
    recorder_ = &recorder;
    recorder.describe({{"", "Net"}, {"fc", "Linear"}}, {{"fc.weight", 1, 24}});
    if (subject_ != kSelfTest) on_begin(subject_, trial);
  }

  void train(const Pass& /*pass*/) override {
    std::vector<RegionKind> kinds;
    if (trial_.checkpointing && sees_regions) {
      const bool reentrant = traits(trial_.mode.checkpoint).reentrant;
      kinds = subject_ == kSelfTest
                  ? every<RegionKind>()
                  : std::vector{reentrant ? RegionKind::reentrant : RegionKind::non_reentrant};
    }
    std::vector<int> regions;
    for (const RegionKind kind : kinds) {
      regions.push_back(recorder_->add_region({.kind = kind, .any_input_requires_grad = true}));
      run_region(regions.back(), false);
    }
    allocations::record_gpu_block(this, trial_.checkpointing ? 1000 : 1'000'000);
    recorder_->end_forward(Device::cuda);
    allocations::record_gpu_block(this, -1000);
    recorder_->begin_backward({});
    for (const int region : regions) {
      run_region(region, true);
      recorder_->output_gradient(recorder_->step_number(), region, OutputGradient::nonzero);
      recorder_->begin_backward({});
      recorder_->accumulated("fc.weight");
      recorder_->end_backward();
    }
    recorder_->end_backward();
  }

  void collect(double /*divisor*/) override {
    float gradient =
        trial_.checkpointing && (subject_ == kSelfTest || subject_ == "faulty") ? 2 : 1;
    int64_t size = 1;
    const DLTensor tensor{&gradient, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size};
    recorder_->tensor(Role::gradient, "fc.weight", &tensor);
  }
  void update(std::optional<uint64_t> /*seed*/) override {}
  void end() override {}

 private:
  static constexpr const char* kSelfTest = "the self-test";

  void run_region(int region, bool is_recompute) {
    recorder_->open_span(region, is_recompute);
    recorder_->enter(1);
    allocations::record_gpu_block(this, 1000);
    allocations::record_gpu_block(this, -1000);
    recorder_->leave(false);
    recorder_->close_span(false, false, {});
  }

  std::string subject_;
  Trial trial_;
  Recorder* recorder_ = nullptr;
};

}  // namespace gradparity
