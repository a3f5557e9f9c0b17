#pragma once

#include <gradparity/subject.h>

#include "recording/trial.h"
#include "tracer.h"

namespace gradparity::native {

/// Records how external state changes around each region, and restores it for recomputation when
/// asked: the parameters, the buffers, autocast, the default generators and what the subject
/// watches.
class StateWatcher {
 public:
  StateWatcher(const Subject& subject, const Tree& tree, const Trial& trial, at::Device device,
               Tracer& tracer, Recorder& recorder);

  /// Around each run of a region's code. Runs nest.
  void begin(int region, bool is_recompute);
  void end(int region, bool is_recompute);

 private:
  using Restore = std::function<void()>;
  struct Reading {
    std::string token;  ///< Equal for as long as the value is unchanged.
    std::string text;
    uint64_t tensor = 0;
  };
  struct Place {
    ExternalState state;
    std::function<Reading()> read;
    /// With `copy`, a tensor comes back as a copy, which may then be changed.
    std::function<Restore(bool copy)> keep;
    const at::Tensor* held = nullptr;  ///< For a watched tensor.
  };
  struct Edge {
    std::vector<Reading> readings;
    std::vector<Restore> kept;
  };

  Reading read_tensor(const at::Tensor& tensor);
  void add_device(at::Device device);
  void add_leaf(const Tree::Leaf& leaf);
  void add_watched(const Watched& watched, const Tree& tree);
  Edge take(bool copy);
  void record(int region, Moment moment, const Edge& before, const Edge& after);

  const Trial& trial_;
  Tracer& tracer_;
  Recorder& recorder_;
  std::vector<Place> places_;
  std::map<int, Edge> entries_;       ///< As each region's forward found them.
  std::vector<Edge> recomputations_;  ///< As each running recomputation found them.
};

}  // namespace gradparity::native
