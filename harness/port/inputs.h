#pragma once

#include "port/readings.h"
#include "port/renames.h"
#include "port/tensors.h"
#include "recording/evaluation.h"

// Pairs the port's inputs and outputs with the reference's.

namespace gradparity::port {

/// Each of the reference's batches, as either side gets it.
struct InputPairing {
  std::vector<std::vector<Input>> port_batches;
  std::vector<std::vector<Input>> reference_batches;
  std::vector<Pair> pairs;
  bool has_labels = false;
  std::vector<std::string> obstacles;
  std::vector<std::string> notes;
};

/// By name, and then in order among those of one kind. An optional input that one side lacks is
/// left out on both. Both sides are given by their surveys.
InputPairing pair_inputs(const Evaluation& port, const Evaluation& reference, const Renames& rename,
                         Reading& reading);

/// The outputs of one step that both sides have: by name, or else in order among those of one size.
std::vector<Pair> pair_outputs(std::span<const Snapshot> port, std::span<const Snapshot> reference,
                               const Renames& rename);

}  // namespace gradparity::port
