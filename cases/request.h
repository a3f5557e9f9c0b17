#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cases/mode.h"

namespace gradparity {

enum class Device { cpu, cuda, xla };
enum class Size { shrunk, full };

template <>
struct Names<Device> {
  static constexpr std::string_view what = "device";
  static constexpr std::array values{"cpu", "cuda", "xla"};
};
template <>
struct Names<Size> {
  static constexpr std::string_view what = "size";
  static constexpr std::array values{"shrunk", "full"};
};

/// The largest value of --batches and of --steps.
inline constexpr int kMostBatches = 10'000;

/// How a subject is built and run, apart from its modes.
struct Options {
  Device device = Device::cpu;
  Size size = Size::shrunk;
  bool pretrained = false;
  bool trust_remote_code = false;
  int64_t seed = 0;
  int ranks = 2;
  int batches = 0;       ///< The most of the subject's own batches to run; 0 for the default limit.
  int steps = 3;         ///< The optimizer steps after which a command is ended.
  double timeout = 300;  ///< Seconds for building the subject, and for each step.
  std::string python;    ///< The interpreter; empty for the default one.
  std::string compile_backend;   ///< For the compile axis; empty for torch's default.
  std::string deepspeed_config;  ///< A path, or empty.
  std::string deepspeed_json;    ///< Its text, read once.
  /// No flag. An import or a build was seen to start CUDA, which no fork can use afterwards. So the
  /// host leaves both to the process of each trial.
  bool loads_in_trials = false;

  bool operator==(const Options&) const = default;
};

/// The axes of a mode that the user left out, and whose defaults depend on the subject.
struct DefaultedAxes {
  bool checkpoint = false;
  bool tuning = false;
  bool parallel = false;
};

/// One subject with the cases to run on it.
struct Request {
  std::string subject;
  std::vector<Mode> modes;  ///< For a subject with no checkpointing and no adapters of its own.
  Options options;
  /// One entry for each time that a mode was requested. A mode with none had every axis given.
  std::multimap<Mode, DefaultedAxes> defaulted;
};

/// Quoted, if a shell needs that to read it as one word.
std::string shell_word(const std::string& word);

/// The subject that stands for a command with these arguments.
std::string command_subject(const std::vector<std::string>& words);

/// The shell command that runs this one case again.
std::string reproduce(const std::string& subject, const Mode& mode, const Options& options);

}  // namespace gradparity
