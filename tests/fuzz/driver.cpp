// `fuzz` lists the targets. `fuzz --target=NAME CORPUS [flags]` gives one of them to libFuzzer,
// which skips flags with two dashes. With a file in place of CORPUS it replays that file.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "targets.h"

namespace {
bool (*chosen)(const std::string&) = nullptr;
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** words) {
  for (const auto& target : gradparity::fuzz::all_targets()) {
    if (*count == 1) std::puts(target.name.c_str());
    if (*count < 3 || (*words)[1] != "--target=" + target.name) continue;
    chosen = target.run;
    const std::filesystem::path corpus = (*words)[2];
    for (size_t i = 0; i < target.seeds.size() && is_directory(corpus); ++i) {
      std::ofstream(corpus / ("seed" + std::to_string(i)), std::ios::binary) << target.seeds[i];
    }
    return 0;
  }
  std::exit(*count == 1 ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
