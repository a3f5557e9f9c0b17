#include "ddp.h"

#include <torch/csrc/autograd/engine.h>

#include <torch/csrc/distributed/c10d/reducer.hpp>

#include "operators.h"
#include "recording/host.h"

namespace gradparity::native {
namespace {

class FinishedWork : public c10d::Work {
 public:
  explicit FinishedWork(const std::vector<at::Tensor>& results) {
    future_->markCompleted(results);
    finish();
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

 private:
  c10::intrusive_ptr<c10::ivalue::Future> future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
};

/// The two collectives that a Reducer uses.
class ExchangeGroup : public c10d::ProcessGroup {
 public:
  explicit ExchangeGroup(Exchange& exchange)
      : ProcessGroup(exchange.rank.index, exchange.rank.count), exchange_(exchange) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& tensors,
                                           const c10d::AllreduceOptions& /*sum*/) override {
    for (at::Tensor& tensor : tensors) tensor.copy_(gather(tensor).sum(0));
    return c10::make_intrusive<FinishedWork>(tensors);
  }

  c10::intrusive_ptr<c10d::Work> broadcast(std::vector<at::Tensor>& tensors,
                                           const c10d::BroadcastOptions& options) override {
    for (at::Tensor& tensor : tensors) tensor.copy_(gather(tensor)[options.rootRank]);
    return c10::make_intrusive<FinishedWork>(tensors);
  }

 private:
  /// Every rank's tensor, stacked.
  at::Tensor gather(const at::Tensor& tensor) {
    const at::Tensor own = tensor.cpu().contiguous();
    std::vector<std::string> all =
        exchange_.gather({static_cast<const char*>(own.const_data_ptr()), own.nbytes()});
    std::vector<at::Tensor> parts;
    parts.reserve(all.size());
    for (std::string& bytes : all)
      parts.push_back(at::from_blob(bytes.data(), own.sizes(), own.options()));
    return at::stack(parts);
  }

  Exchange& exchange_;
};

}  // namespace

Ddp::Ddp(const Tree& tree, Parallel kind, Exchange& exchange) : traits_(traits(kind)) {
  if (kind != Parallel::ddp && !traits_.finds_unused && !traits_.static_graph)
    throw not_applied(kind);
  std::vector<at::Tensor> parameters;
  std::unordered_map<size_t, std::string> names;
  int64_t bytes = 0;
  for (const Tree::Leaf& parameter : tree.parameters) {
    if (!parameter.tensor.requires_grad()) continue;
    names[parameters.size()] = parameter.name;
    parameters.push_back(parameter.tensor);
    bytes += static_cast<int64_t>(parameter.tensor.nbytes());
  }
  const int64_t cap = std::min<int64_t>(bytes / kDdpBuckets, c10d::kDefaultBucketBytesCap);
  auto buckets =
      std::get<0>(c10d::compute_bucket_assignment_by_size(parameters, {static_cast<size_t>(cap)}));
  std::ranges::reverse(buckets);  // Gradients come in roughly the opposite order.
  reducer_ = std::make_shared<c10d::Reducer>(
      parameters, buckets, c10::make_intrusive<ExchangeGroup>(exchange),
      std::vector<bool>(parameters.size(), false), cap, traits_.finds_unused,
      /*gradient_as_bucket_view=*/false, names, cap, /*skip_all_reduce_unused_params=*/false,
      /*use_python_reducer=*/false, std::vector<int64_t>());
  if (traits_.static_graph) reducer_->set_static_graph();
}

at::Tensor Ddp::run(const std::function<at::Tensor()>& forward, bool reduce) {
  // A static graph cannot start with a pass that only accumulates, with or without checkpointing.
  reduce = reduce || traits_.static_graph;
  {
    const Unseen unseen;
    if (reduce) reducer_->prepare_for_forward();
    reducer_->rebuild_buckets();
  }
  at::Tensor loss = forward();
  const Unseen unseen;
  if (reduce) {
    reducer_->prepare_for_backward(traits_.finds_unused ? std::vector{loss}
                                                        : std::vector<at::Tensor>());
  }
  if (traits_.static_graph && first_backward_ && loss.requires_grad()) {
    // The first backward only counts each parameter's gradients, and reduces them all at its end.
    loss.register_hook([this](const at::Tensor&) {
      if (!std::exchange(first_backward_, false)) return;
      torch::autograd::Engine::get_default_engine().queue_callback(
          [this] { reducer_->delay_all_reduce(); });
    });
  }
  return loss;
}

}  // namespace gradparity::native
