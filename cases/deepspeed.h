#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cases/matrix.h"
#include "cases/request.h"

// From a DeepSpeed config as users write it to the one that a trial runs with. In each function,
// `config` is what read_deepspeed_config gave, or empty.

namespace gradparity {

bool uses_zero(const Mode& mode);
bool uses_deepspeed_checkpoint(const Mode& mode);

/// The file's settings as JSON, with old keys renamed. Throws UsageError with the place of a fault.
std::string read_deepspeed_config(const std::filesystem::path& path);

/// Gives the axes that the user left out the values that the config asks for.
Axes with_deepspeed_defaults(Axes axes, const std::string& config);

/// Whether ZeRO gives the weights the mode's precision, in the place of autocast.
bool casts_weights(const std::string& config, const Mode& mode);

struct DeepSpeedSetup {
  std::string json;
  std::vector<std::string> notes;  ///< What was changed or left out, and why.
};

/// The config for deepspeed.initialize, for a model that trains this many elements.
DeepSpeedSetup zero_setup(const std::string& config, const Mode& mode, Device device,
                          int64_t elements);

/// The keywords for deepspeed.checkpointing.configure.
DeepSpeedSetup checkpoint_setup(const std::string& config, Checkpoint flavour, int64_t blocks);

}  // namespace gradparity
