#include "recording/spill_file.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <vector>

namespace gradparity {
namespace {

constexpr int64_t kBytes = 1 << 20;

std::vector<float> counting(float from, int64_t bytes = kBytes) {
  std::vector<float> values(bytes / sizeof(float));
  std::iota(values.begin(), values.end(), from);
  return values;
}

std::vector<float> values_at(const void* start) {
  const auto* first = static_cast<const float*>(start);
  constexpr size_t kCount = kBytes / sizeof(float);
  return {first, first + kCount};
}

/// The offset, or -1 if the spill file does not take it.
int64_t put_in_a_fork(std::vector<float> values, uint64_t fingerprint) {
  spill_file::open();
  std::array ends{-1, -1};
  EXPECT_EQ(pipe(ends.data()), 0);
  int64_t offset = -2;
  const pid_t child = fork();
  if (child == 0) {
    int64_t size = std::ssize(values);
    const DLTensor tensor{values.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size};
    offset = spill_file::put(tensor, fingerprint).value_or(-1);
    _exit(write(ends[1], &offset, sizeof offset) > 0 ? 0 : 1);
  }
  close(ends[1]);
  EXPECT_EQ(read(ends[0], &offset, sizeof offset), sizeof offset);
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return offset;
}

/// What the spill file's nameless file takes on the disk, to the nearest MiB.
int64_t mebibytes_used() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const std::string name = read_symlink(entry).filename();
    struct stat file{};
    if (name.starts_with("gradparity-") && stat(entry.path().c_str(), &file) == 0) {
      EXPECT_EQ(file.st_nlink, 0);
      return (file.st_blocks * 512 + kBytes / 2) / kBytes;
    }
  }
  return -1;
}

TEST(SpillFile, GivesTheWorkerWhatItsForkPut) {
  const auto bytes = spill_file::adopt(put_in_a_fork(counting(1), 1), kBytes, 1);
  EXPECT_EQ(values_at(bytes.get()), counting(1));
  spill_file::release(bytes.get(), kBytes);
  EXPECT_EQ(values_at(bytes.get()), counting(1));
}

TEST(SpillFile, LeavesSmallTensorsToTheMessage) {
  EXPECT_EQ(put_in_a_fork(counting(1, 64), 1), -1);
}

TEST(SpillFile, StoresEqualTensorsOnceAndFreesThemWithTheirLastUser) {
  const int64_t offset = put_in_a_fork(counting(1), 1);
  auto first = spill_file::adopt(offset, kBytes, 1);
  ASSERT_EQ(put_in_a_fork(counting(1), 1), offset);
  auto second = spill_file::adopt(offset, kBytes, 1);
  first.reset();
  EXPECT_EQ(mebibytes_used(), 1);
  EXPECT_EQ(values_at(second.get()), counting(1));
  second.reset();
  EXPECT_EQ(mebibytes_used(), 0);
  const auto anew = spill_file::adopt(put_in_a_fork(counting(1), 1), kBytes, 1);
  EXPECT_EQ(values_at(anew.get()), counting(1));
}

TEST(SpillFile, KeepsApartTensorsThatOnlyShareAFingerprint) {
  const auto first = spill_file::adopt(put_in_a_fork(counting(1), 7), kBytes, 7);
  const auto second = spill_file::adopt(put_in_a_fork(counting(2), 7), kBytes, 7);
  EXPECT_EQ(values_at(first.get()), counting(1));
  EXPECT_EQ(values_at(second.get()), counting(2));
}

}  // namespace
}  // namespace gradparity
