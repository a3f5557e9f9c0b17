#include "host.h"

#include <ATen/Parallel.h>

#include <optional>

#include "device.h"
#include "errors.h"
#include "evaluate.h"
#include "judging/survey.h"
#include "schedule/serve.h"
#include "session.h"
#include "subjects.h"

namespace gradparity::native {
namespace {

class LibTorchHost : public Host {
 public:
  std::vector<std::string> expand(const std::string& subject) override {
    return expand_subject(subject);
  }

  std::map<std::string, std::string> warm(const std::vector<Request>& requests) override {
    if (requests.at(0).options.device == Device::cuda) load_cuda();
    return {{"libtorch", TORCH_VERSION}};
  }

  bool open(const std::string& subject, const Options& options) override {
    if (options.device == Device::xla) {
      throw HostError({FailureKind::unsupported, "xla is for Python subjects alone"});
    }
    options_ = options;
    guarded(FailureKind::bad_subject, [&] { recipe_ = find_subject(subject, options); });
    // The user's code may initialise CUDA, which cannot be used after a fork.
    if (!recipe_.self_contained && options.device != Device::cpu) return false;
    guarded(FailureKind::bad_subject, [&] { build(); });
    int64_t parameters = 0;
    for (const Tree::Leaf& parameter : Tree(*built_->model).parameters)
      parameters += parameter.tensor.numel();
    large_ = parameters > kLargestSmallModel;
    // A fork shares a large model's weights, where building it again would take long.
    return recipe_.self_contained && !large_;
  }

  void open_self_test() override { recipe_ = {self_test_subject, /*self_contained=*/true}; }

  std::vector<std::string> sources() override { return {files_read().begin(), files_read().end()}; }

  void begin(const Trial& trial, const Rank& rank, Recorder& recorder) override {
    guarded(FailureKind::raised, [&] {
      if (!built_) build(recipe_.self_contained ? at::kCPU : start_device(options_.device, rank));
    });
    guarded(FailureKind::internal, [&] {
      if (large_) at::set_num_threads(rank.threads);
      if (!recipe_.note.empty()) recorder.note(recipe_.note);
      if (trial.mode.parallel != Parallel::none && !exchange_) exchange_.emplace(rank);
      session_.emplace(*std::exchange(built_, {}), trial, options_, rank,
                       exchange_ ? &*exchange_ : nullptr, recorder);
      if (trial.survey)
        session_->record_facts(
            recipe_.self_contained ? 0 : batches_to_draw(options_, /*indexed=*/true),
            recipe_.config);
    });
  }

  void train(const Pass& pass) override {
    guarded(FailureKind::raised, [&] { session_->train(pass); });
  }

  void collect(double divisor) override {
    guarded(FailureKind::internal, [&] { session_->collect(divisor); });
  }

  void update(std::optional<uint64_t> seed) override {
    guarded(FailureKind::internal, [&] { session_->update(seed); });
  }

  void end() override { session_.reset(); }

  void evaluate(const port::Given& given, port::Evaluation& seen) override {
    seen.config = recipe_.config;
    seen.model_type = recipe_.model_type;
    if (large_) at::set_num_threads(given.threads);
    guarded(FailureKind::raised, [&] { evaluate_subject(*built_, options_, given, seen); });
  }

 private:
  void build(at::Device device = at::kCPU) {
    seed_generators(options_.seed, device);
    built_ = recipe_.build();
  }

  Options options_;
  Recipe recipe_;
  bool large_ = false;
  std::optional<Subject> built_;  ///< Until a trial takes it.
  std::optional<Exchange> exchange_;
  std::optional<Session> session_;
};

}  // namespace

void serve_subjects(int fd) {
  LibTorchHost host;
  serve(host, fd);
}

}  // namespace gradparity::native
