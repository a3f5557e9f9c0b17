#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>

#include <mutex>

#include "replay.h"

namespace gradparity::detail {
namespace {

// A tensor saved for backward. Its graph node owns this, and frees it after its backward.
struct SavedTensor {
  at::Tensor value;
  std::int64_t version = 0;
};

// The tensors that a recomputation saved, in order.
struct RecomputedTensors {
  std::mutex mutex;
  Tensors values;
  std::vector<std::int64_t> versions;
};

// Drops a region's saved tensors when its forward ends, and recomputes them when one is needed.
class Frame : public std::enable_shared_from_this<Frame> {
 public:
  Frame(CheckpointCall region, const Tensors& inputs) : replay_(std::move(region), inputs) {}

  Tensors forward(const Tensors& inputs) {
    const auto finish = c10::make_scope_exit([&] { drop(); });
    Tensors outputs;
    intercept_saved_tensors([self = shared_from_this()](auto& value) { return self->pack(value); },
                            [&] { outputs = run(replay_.region(), Phase::forward, inputs); });
    return outputs;
  }

 private:
  struct Entry {
    std::weak_ptr<SavedTensor> saved;
    // The forward's version of a tensor that requires grad. Not of a buffer, which may be updated.
    std::optional<std::int64_t> version;
  };

  // Values stay until the forward ends, which lets the region itself call autograd::grad.
  Unpack pack(const at::Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    auto saved =
        std::make_shared<SavedTensor>(SavedTensor{tensor.tensor_data(), tensor._version()});
    metadata_.emplace_back(tensor);
    entries_.push_back(
        {saved, tensor.requires_grad() ? std::optional(saved->version) : std::nullopt});
    return [self = shared_from_this(), saved] { return self->unpack(*saved); };
  }

  void drop() {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (const auto saved = entry.saved.lock()) saved->value.reset();
    }
    dropped_ = true;
  }

  at::Tensor unpack(SavedTensor& saved) {
    const std::lock_guard lock(mutex_);
    if (!saved.value.defined()) recompute();
    // Autograd makes this check only for tensors that it keeps itself.
    if (saved.value._version() != saved.version) fail_modified(saved.value);
    // Moved out, so that a retained graph holds no activations between backward passes.
    return dropped_ ? std::exchange(saved.value, {}) : saved.value;
  }

  // The function always runs to its end. Stopping at the last saved tensor would skip operators
  // that fill a tensor after saving it, as rrelu does.
  void recompute() {
    const Tensors inputs = replay_.inputs();
    const auto recomputed = std::make_shared<RecomputedTensors>();
    const Pack record = [recomputed](const at::Tensor& tensor) -> Unpack {
      const std::lock_guard lock(recomputed->mutex);
      recomputed->values.push_back(tensor.tensor_data());
      recomputed->versions.push_back(tensor._version());
      return [value = recomputed->values.back()] { return value; };
    };
    intercept_saved_tensors(record, [&] { std::ignore = replay_.recompute(inputs); });

    replay_.expect_same("saved tensor", metadata_, recomputed->values);
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const auto saved = entries_[i].saved.lock();
      if (!saved) continue;
      *saved = {recomputed->values[i], entries_[i].version.value_or(recomputed->versions[i])};
    }
  }

  [[noreturn]] void fail_modified(const at::Tensor& tensor) const {
    replay_.fail(c10::str("a tensor that the backward pass needs (", TensorMetadata(tensor).text(),
                          ") has been modified by an inplace operation"));
  }

  Replay replay_;
  std::recursive_mutex mutex_;
  std::vector<TensorMetadata> metadata_;
  std::vector<Entry> entries_;
  bool dropped_ = false;
};

}  // namespace

Tensors run_non_reentrant(CheckpointCall region, const Tensors& inputs) {
  return std::make_shared<Frame>(std::move(region), inputs)->forward(inputs);
}

}  // namespace gradparity::detail
