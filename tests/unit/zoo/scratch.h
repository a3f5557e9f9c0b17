#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cases/error.h"

namespace gradparity::zoo {

/// A folder that lasts for one test.
struct Scratch {
  Scratch() {
    std::string pattern = ::testing::TempDir() + "zoo-XXXXXX";
    path = mkdtemp(pattern.data());
  }
  ~Scratch() { remove_all(path); }

  std::filesystem::path write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path / name, std::ios::binary) << bytes;
    return path / name;
  }

  std::filesystem::path path;
};

inline auto refused(const std::string& text) {
  return ::testing::ThrowsMessage<UsageError>(::testing::HasSubstr(text));
}

}  // namespace gradparity::zoo
