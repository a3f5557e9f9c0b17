#pragma once

#include <cstdint>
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

/// How a subject is built and run, apart from its modes.
struct Options {
  Device device = Device::cpu;
  Size size = Size::shrunk;
  bool pretrained = false;
  bool trust_remote_code = false;
  int64_t seed = 0;
  int ranks = 2;
  double timeout = 300;          ///< Seconds for one trial: the two steps of one side.
  std::string python;            ///< The interpreter; empty for the default one.
  std::string deepspeed_config;  ///< A path, or empty.
  std::string deepspeed_json;    ///< Its text, read once.

  bool operator==(const Options&) const = default;
};

/// One subject with the cases to run on it.
struct Request {
  std::string subject;
  std::vector<Mode> modes;
  Options options;
};

/// Quoted, if a shell needs that to read it as one word.
std::string shell_word(const std::string& word);

/// The shell command that runs this one case again.
std::string reproduce(const std::string& subject, const Mode& mode, const Options& options);

}  // namespace gradparity
