#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "cases/error.h"

namespace gradparity {

/// A folder for one test, with a space and an accent in its name.
class Scratch {
 public:
  Scratch() {
    std::string pattern = std::filesystem::temp_directory_path() / "gradparity é XXXXXX";
    path_ = mkdtemp(pattern.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

  std::filesystem::path write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << text;
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

inline const std::filesystem::path kSamples = GRADPARITY_SOURCE "/tests/formats";

}  // namespace gradparity

/// The statement throws a UsageError whose message holds `words`.
#define EXPECT_REFUSED(statement, words) \
  EXPECT_THAT([&] { statement; },        \
              testing::ThrowsMessage<gradparity::UsageError>(testing::HasSubstr(words)))
