#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>

#include <mutex>

#include "replay.h"

namespace gradparity::detail {
namespace {

// The place of one saved tensor. The graph owns it, so it goes when its node is done.
struct SavedTensorSlot {
  at::Tensor value;
  std::int64_t version = 0;
};

// The tensors that one run of a region saved, in order.
struct Recording {
  std::mutex mutex;
  Tensors values;
  std::vector<std::int64_t> versions;
};

// Empties a region's slots when its forward ends, and fills them again when one is needed.
class Frame : public std::enable_shared_from_this<Frame> {
 public:
  Frame(CheckpointCall region, const Tensors& inputs) : replay_(std::move(region), inputs) {}

  Tensors forward(const Tensors& inputs) {
    const auto finish = c10::make_scope_exit([&] { drop(); });
    Tensors outputs;
    intercept_saved_tensors([self = shared_from_this()](auto& saved) { return self->pack(saved); },
                            [&] { outputs = run(replay_.region(), Phase::forward, inputs); });
    return outputs;
  }

 private:
  struct Entry {
    std::weak_ptr<SavedTensorSlot> slot;
    // Set for what requires grad. Buffers are left out, since a forward may well update them.
    std::optional<std::int64_t> version;
  };

  // Values stay until the forward ends, which lets the region itself call autograd::grad.
  Unpack pack(const at::Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    auto slot =
        std::make_shared<SavedTensorSlot>(SavedTensorSlot{tensor.tensor_data(), tensor._version()});
    outlines_.emplace_back(tensor);
    entries_.push_back(
        {slot, tensor.requires_grad() ? std::optional(slot->version) : std::nullopt});
    return [self = shared_from_this(), slot] { return self->unpack(*slot); };
  }

  void drop() {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (const auto slot = entry.slot.lock()) slot->value.reset();
    }
    dropped_ = true;
  }

  at::Tensor unpack(SavedTensorSlot& slot) {
    const std::lock_guard lock(mutex_);
    if (!slot.value.defined()) refill();
    // Autograd makes this check only for tensors that it keeps itself.
    if (slot.value._version() != slot.version) fail_modified(slot.value);
    // Handed over, so that a retained graph holds no activations between backward passes.
    return dropped_ ? std::exchange(slot.value, {}) : slot.value;
  }

  // The function always runs to its end. Stopping at the last saved tensor would skip operators
  // that fill a tensor after saving it, as rrelu does.
  void refill() {
    const Tensors inputs = replay_.inputs();
    const auto recording = std::make_shared<Recording>();
    const Pack record = [recording](const at::Tensor& tensor) -> Unpack {
      const std::lock_guard lock(recording->mutex);
      recording->values.push_back(tensor.tensor_data());
      recording->versions.push_back(tensor._version());
      return [value = recording->values.back()] { return value; };
    };
    intercept_saved_tensors(record, [&] { std::ignore = replay_.recompute(inputs); });

    replay_.expect_same("saved tensor", outlines_, recording->values);
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const auto slot = entries_[i].slot.lock();
      if (!slot) continue;
      *slot = {recording->values[i], entries_[i].version.value_or(recording->versions[i])};
    }
  }

  [[noreturn]] void fail_modified(const at::Tensor& tensor) const {
    replay_.fail(c10::str("a tensor that the backward pass needs (", Outline(tensor).text(),
                          ") has been modified by an inplace operation"));
  }

  Replay replay_;
  std::recursive_mutex mutex_;
  std::vector<Outline> outlines_;
  std::vector<Entry> entries_;
  bool dropped_ = false;
};

}  // namespace

Tensors run_non_reentrant(CheckpointCall region, const Tensors& inputs) {
  return std::make_shared<Frame>(std::move(region), inputs)->forward(inputs);
}

}  // namespace gradparity::detail
