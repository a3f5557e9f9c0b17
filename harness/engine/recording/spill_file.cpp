#include "recording/spill_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>
#include <system_error>

#include "kernels/compare.h"

namespace gradparity::spill_file {
namespace {

constexpr int64_t kSmallestStored = 1 << 18;
constexpr int64_t kAlignment = 1 << 16;

struct Extent {
  int64_t size = 0;
  uint64_t fingerprint = 0;
  std::weak_ptr<const char> bytes;
};

int file = -1;
std::atomic<int64_t>* end = nullptr;  ///< At the start of the file, so all its users share it.
std::map<int64_t, Extent> extents;

[[noreturn]] void refuse(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

void* map(int64_t size, int protection, int fd, int64_t offset) {
  void* address = mmap(nullptr, size, protection, MAP_SHARED, fd, offset);
  if (address == MAP_FAILED) refuse("mapping gradients");
  return address;
}

/// The offset of the first adopted tensor with these bytes.
std::optional<int64_t> find_equal(const char* bytes, int64_t size, uint64_t fingerprint) {
  for (const auto& [offset, extent] : extents) {
    if (extent.fingerprint != fingerprint || extent.size != size) continue;
    const auto known = extent.bytes.lock();
    const bool same = known.get() == bytes || std::memcmp(known.get(), bytes, size) == 0;
    release(known.get(), size);
    if (same) return offset;
  }
  return {};
}

}  // namespace

void open() {
  if (file >= 0) return;
  std::string path = std::filesystem::temp_directory_path() / "gradparity-XXXXXX";
  const int fd = mkostemp(path.data(), O_CLOEXEC);
  if (fd < 0 || unlink(path.c_str()) != 0 || ftruncate(fd, kAlignment) != 0)
    refuse("making a temporary file");
  share(fd);
  *end = kAlignment;
}

void forget_adopted() { extents.clear(); }

int descriptor() { return file; }

void share(int fd) {
  file = fd;
  end = static_cast<std::atomic<int64_t>*>(map(sizeof *end, PROT_READ | PROT_WRITE, file, 0));
}

std::optional<int64_t> put(const DLTensor& values, uint64_t fingerprint) {
  const int64_t size = packed_size(values);
  if (file < 0 || size < kSmallestStored) return {};
  const char* bytes = static_cast<const char*>(values.data) + values.byte_offset;
  std::unique_ptr<char[]> copy;
  if (!is_packed(values)) {
    copy = std::make_unique_for_overwrite<char[]>(size);
    pack(values, copy.get());
    bytes = copy.get();
  }
  if (const auto known = find_equal(bytes, size, fingerprint)) return known;
  const int64_t offset = end->fetch_add((size + kAlignment - 1) / kAlignment * kAlignment);
  for (int64_t done = 0; done < size;) {
    const ssize_t written = pwrite(file, bytes + done, size - done, offset + done);
    if (written < 0) refuse("keeping gradients in the temporary folder");
    done += written;
  }
  return offset;
}

std::shared_ptr<const char> adopt(int64_t offset, int64_t size, uint64_t fingerprint) {
  if (const auto known = extents.find(offset); known != extents.end()) {
    return known->second.bytes.lock();
  }
  std::shared_ptr<const char> bytes(
      static_cast<const char*>(map(size, PROT_READ, file, offset)), [=](const char* start) {
        munmap(const_cast<char*>(start), size);
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
        extents.erase(offset);
      });
  extents[offset] = {size, fingerprint, bytes};
  return bytes;
}

void adopt_tensor(Snapshot& snapshot) {
  if (snapshot.offset < 0) return;
  const int64_t size = packed_size(snapshot.view());
  const auto written = adopt(snapshot.offset, size, snapshot.fingerprint);
  // A process that is no fork of this one could not know what the file already held.
  snapshot.offset = find_equal(written.get(), size, snapshot.fingerprint).value_or(snapshot.offset);
  snapshot.stored = adopt(snapshot.offset, size, snapshot.fingerprint);
  release(snapshot.stored.get(), size);
}

void adopt_tensors(Run& run) {
  for (Observation& rank : run.ranks) {
    for (StepRecord& step : rank.steps) std::ranges::for_each(step.tensors, adopt_tensor);
  }
}

void borrow(Snapshot& snapshot) {
  if (snapshot.offset < 0) return;
  const int64_t size = packed_size(snapshot.view());
  snapshot.stored = {static_cast<const char*>(map(size, PROT_READ, file, snapshot.offset)),
                     [size](const char* start) { munmap(const_cast<char*>(start), size); }};
}

void release(const char* bytes, int64_t size) {
  if (bytes != nullptr) madvise(const_cast<char*>(bytes), size, MADV_DONTNEED);
}

}  // namespace gradparity::spill_file
