#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "cases/request.h"
#include "recording/evaluation.h"
#include "recording/recorder.h"
#include "recording/trial.h"

namespace gradparity {

// What both hosts must do alike.

/// Up to this many parameters a model runs on one thread, and its cases in several workers.
inline constexpr int64_t kLargestSmallModel = 5'000'000;

/// DDP gets this many buckets. Real models span many, and some faults are silent only when they do.
inline constexpr int64_t kDdpBuckets = 8;

inline constexpr int64_t kLoraRank = 4;

inline constexpr const char* kNothingToAdapt =
    "the subject calls no linear or convolutional layer that could take an adapter";
inline constexpr const char* kNothingToTrain = "nothing is left to train once the bottom is frozen";

/// Thrown by a host when the subject or the mode fails.
struct HostError : std::runtime_error {
  explicit HostError(Failure reason)
      : std::runtime_error(reason.message), failure(std::move(reason)) {}
  Failure failure;
};

/// For an axis value that reaches a host which has no code for it.
template <Named Enum>
HostError not_applied(Enum value) {
  return HostError({FailureKind::internal, "this host does not apply --" +
                                               std::string(Names<Enum>::what) + ' ' +
                                               std::string(name(value))});
}

/// This process's place among the processes of a trial.
struct Rank {
  int index = 0;
  int count = 1;
  /// Where the ranks find each other: an absolute path, or else a prefix in torchrun's store.
  std::string store;
  int threads = 1;
  bool builds_subject = false;  ///< The ranks join first, and then each builds the subject.
  bool uses_gpu = false;
};

/// Forwards whose losses are summed, and one backward.
struct Pass {
  std::vector<int> batches;
  double loss_scale = 1;
  bool last = true;  ///< Gradients are reduced across ranks after the last pass of a step.
};

/// The key-value store of a group that torchrun started. Each worker has keys of its own.
class Store {
 public:
  virtual ~Store() = default;
  virtual void put(const std::string& key, const std::string& bytes) = 0;
  /// Does not wait.
  virtual std::optional<std::string> get(const std::string& key) = 0;
  virtual void erase(const std::string& key) = 0;
};

/// Acts on a subject and records what happens. It never judges.
class Host {
 public:
  virtual ~Host() = default;

  // In the warm parent.

  /// The subjects that a name stands for, without building them.
  virtual std::vector<std::string> expand(const std::string& subject) = 0;
  /// Loads what the requests will need. Gives the versions of the libraries.
  virtual std::map<std::string, std::string> warm(const std::vector<Request>& requests) = 0;
  virtual pid_t fork() { return ::fork(); }

  // In a worker.

  /// Connects to torchrun's store. Null if this kind of host cannot.
  virtual std::unique_ptr<Store> join() { return nullptr; }

  /// Builds the subject. True if `begin` gives a wholly fresh start, so that one process may run
  /// many trials. Otherwise each trial gets a fork of its own.
  virtual bool open(const std::string& subject, const Options& options) = 0;

  /// In the place of `open`: builds the model that judging/self_test.h describes.
  virtual void open_self_test() = 0;

  /// For `gradparity port`. It is the last thing that its worker does, so nothing is put back.
  virtual void evaluate(const port::Given& given, port::Evaluation& seen) = 0;
  /// In the place of `open` and `evaluate`, for port::Task::convert.
  virtual void convert(const std::string& /*function*/, const port::Given& /*given*/,
                       port::Evaluation& /*seen*/) {
    throw HostError({FailureKind::bad_subject, "--convert takes a Python function"});
  }

  /// The user's own files that have been read so far, whether or not `open` succeeded.
  virtual std::vector<std::string> sources() { return {}; }

  /// Once a survey has seen compiled code: loads what each trial's compiler would.
  virtual void warm_compiler() {}

  // In a fork of the worker, from which trials are then forked.

  /// Adds the trial's adapters to the subject, so that those trials need not. False if this host or
  /// this subject cannot share that work.
  virtual bool tune(const Trial& /*trial*/) { return false; }

  // In the process of a trial.

  /// Applies the mode to a fresh model, and seeds every generator.
  virtual void begin(const Trial& trial, const Rank& rank, Recorder& recorder) = 0;
  /// Records each loss, and calls `Recorder::end_forward` before the backward.
  virtual void train(const Pass& pass) = 0;
  /// Records the gradients, divided by `divisor`, and the state. Then clears the gradients.
  virtual void collect(double divisor) = 0;
  /// Stands in for an optimizer: gives each trained tensor to `move_weight`, with this seed plus
  /// the tensor's place among them. With no seed, the weights stay as they are.
  virtual void update(std::optional<uint64_t> seed) = 0;
  virtual void end() = 0;

  /// After `end`, where `open` gave false: lets go of a subject that `begin` has built. True if
  /// nothing is left of it, so that this process may build it again for the next trial.
  virtual bool unload() { return false; }
};

}  // namespace gradparity
