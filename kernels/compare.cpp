#include "kernels/compare.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <string>
#include <thread>

#include "kernels/block.h"
#include "kernels/job.h"

namespace gradparity {
namespace {

using kernels::DiffAccumulator;
using kernels::Job;
using kernels::kBlockBytes;
using kernels::Layout;

/// Tensors are cut into pieces of this size, which is enough work to pay for a thread. The pieces
/// are merged in order, so rounding does not depend on the number of threads.
constexpr int64_t kPieceBytes = 256 * kBlockBytes;

struct Piece {
  size_t job;
  int64_t offset;
  DiffAccumulator accumulator;
};

void require_host(const DLTensor& tensor) {
  const int device = tensor.device.device_type;
  if (device > kDLCPU && device != kDLCUDAHost && device != kDLROCMHost &&
      device != kDLCUDAManaged) {
    throw std::invalid_argument("the CPU cannot read a tensor on DLPack device type " +
                                std::to_string(device));
  }
}

DiffAccumulator accumulate_piece(const Job& job, int64_t offset) {
  alignas(64) std::byte spare[2][kBlockBytes];
  const int64_t end = std::min(offset + kPieceBytes, job.bytes());
  DiffAccumulator accumulator;
  for (; offset < end; offset += kBlockBytes) {
    const int64_t bytes = std::min(kBlockBytes, end - offset);
    const int64_t first = offset / job.other.unit_size;
    const int64_t count = bytes / job.other.unit_size;
    accumulate_block(job.element,
                     {packed_units(job.reference, first, count, spare[0]),
                      packed_units(job.other, first, count, spare[1]), offset, bytes},
                     accumulator);
  }
  return accumulator;
}

/// The threads end before this returns, because callers fork.
void accumulate_pieces(const std::vector<Job>& jobs, std::vector<Piece>& pieces, int64_t threads) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < pieces.size(); i = next++) {
      pieces[i].accumulator = accumulate_piece(jobs[pieces[i].job], pieces[i].offset);
    }
  };
  std::vector<std::jthread> helpers;
  for (int64_t i = 1; i < threads; ++i) helpers.emplace_back(work);
  work();
}

}  // namespace

std::vector<Difference> compare(std::span<const TensorPair> pairs, int threads) {
  std::vector<Job> jobs;
  std::vector<Piece> pieces;
  jobs.reserve(pairs.size());
  pieces.reserve(pairs.size());
  int64_t total_bytes = 0;
  for (const TensorPair& pair : pairs) {
    const int64_t bytes = jobs.emplace_back(pair).bytes();
    require_host(*pair.reference);
    require_host(*pair.other);
    for (int64_t offset = 0; offset < bytes; offset += kPieceBytes) {
      pieces.push_back({jobs.size() - 1, offset, {}});
    }
    total_bytes += bytes;
  }
  accumulate_pieces(jobs, pieces, std::min<int64_t>(threads, total_bytes / kPieceBytes));

  std::vector<Difference> differences;
  differences.reserve(jobs.size());
  auto piece = pieces.begin();
  for (size_t job = 0; job < jobs.size(); ++job) {
    DiffAccumulator accumulator;
    for (; piece != pieces.end() && piece->job == job; ++piece)
      accumulator.merge(piece->accumulator);
    differences.push_back(jobs[job].finish(accumulator));
  }
  return differences;
}

uint64_t fingerprint(const DLTensor& tensor) {
  require_host(tensor);
  const Layout layout(tensor);
  const int64_t bytes = layout.units * layout.unit_size;
  if (layout.packed()) return kernels::seal(kernels::hash_bytes(layout.data, 0, bytes), bytes);

  alignas(64) std::byte spare[kBlockBytes];
  const int64_t block_units = kBlockBytes / layout.unit_size;
  uint64_t sum = 0;
  for (int64_t first = 0; first < layout.units; first += block_units) {
    const int64_t count = std::min(block_units, layout.units - first);
    gather(layout, first, count, spare);
    sum += kernels::hash_bytes(spare, first * layout.unit_size, count * layout.unit_size);
  }
  return kernels::seal(sum, bytes);
}

int64_t packed_size(const DLTensor& tensor) {
  return kernels::element_count(tensor) * kernels::element_size(tensor.dtype);
}

bool is_packed(const DLTensor& tensor) { return Layout(tensor).packed(); }

void pack(const DLTensor& tensor, void* destination) {
  require_host(tensor);
  const Layout layout(tensor);
  gather(layout, 0, layout.units, static_cast<std::byte*>(destination));
}

}  // namespace gradparity
