#include "kernels/cuda/compare.h"

#include <cuda_runtime.h>

#include <cub/block/block_reduce.cuh>
#include <cuda/atomic>
#include <limits>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/cuda/lane.h"

namespace gradparity {
namespace {

using kernels::DiffAccumulator;
using kernels::kLanes;

struct Task {
  kernels::Job job;
  int first_tile;
  int tiles;
  int tiles_done;
};

struct Merge {
  __device__ DiffAccumulator operator()(DiffAccumulator a, const DiffAccumulator& b) const {
    a.merge(b);
    return a;
  }
};

__device__ int task_of_tile(const Task* tasks, int count, int tile) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = low + (high - low) / 2;
    if (tasks[middle].first_tile <= tile) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

/// A thread block accumulates one tile. The last block to finish a pair merges that pair's tiles in
/// a fixed order, so one launch is enough and rounding does not depend on scheduling.
__global__ void __launch_bounds__(kLanes)
    accumulate_tiles(Task* tasks, int count, DiffAccumulator* tiles, DiffAccumulator* results) {
  using Reduce = cub::BlockReduce<DiffAccumulator, kLanes>;
  __shared__ Reduce::TempStorage storage;
  __shared__ bool last;
  const int tile = blockIdx.x;
  const int lane = threadIdx.x;
  const int index = task_of_tile(tasks, count, tile);
  Task& task = tasks[index];

  const DiffAccumulator own =
      Reduce(storage).Reduce(accumulate_lane(task.job, tile - task.first_tile, lane), Merge{});
  if (lane == 0) {
    tiles[tile] = own;
    cuda::atomic_ref<int, cuda::thread_scope_device> done(task.tiles_done);
    last = done.fetch_add(1, cuda::memory_order_acq_rel) + 1 == task.tiles;
  }
  __syncthreads();
  if (!last) return;

  DiffAccumulator share;
  for (int i = lane; i < task.tiles; i += kLanes) share.merge(tiles[task.first_tile + i]);
  const DiffAccumulator total = Reduce(storage).Reduce(share, Merge{});
  if (lane == 0) results[index] = total;
}

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("compare_cuda: ") + cudaGetErrorString(status));
  }
}

void require_device(const DLTensor& tensor, int device) {
  const DLDevice place = tensor.device;
  if (place.device_type == kDLCUDAManaged) return;
  if (place.device_type != kDLCUDA || place.device_id != device) {
    throw std::invalid_argument("compare_cuda: a tensor is on device " +
                                std::to_string(place.device_id) + " of DLPack type " +
                                std::to_string(place.device_type) + ", not on CUDA device " +
                                std::to_string(device));
  }
}

/// Device memory that lasts from call to call, since allocating takes longer than most launches.
/// It is not freed at the end, when CUDA may be gone.
template <class T>
class Scratch {
 public:
  T* at_least(size_t count) {
    if (count > count_) {
      count_ = 0;
      check(cudaFree(std::exchange(data_, nullptr)));
      check(cudaMalloc(&data_, count * sizeof(T)));
      count_ = count;
    }
    return data_;
  }

 private:
  T* data_ = nullptr;
  size_t count_ = 0;
};

struct Workspace {
  Scratch<Task> tasks;
  Scratch<DiffAccumulator> tiles;
  Scratch<DiffAccumulator> results;
};

}  // namespace

std::vector<Difference> compare_cuda(std::span<const TensorPair> pairs, CUstream_st* stream) {
  if (pairs.empty()) return {};
  int device = 0;
  check(cudaGetDevice(&device));
  std::vector<Task> tasks;
  tasks.reserve(pairs.size());
  int tiles = 0;
  for (const TensorPair& pair : pairs) {
    const kernels::Job job(pair);
    require_device(*pair.reference, device);
    require_device(*pair.other, device);
    if (tile_count(job) > std::numeric_limits<int>::max() - kLanes - tiles) {
      throw std::invalid_argument("compare_cuda: the tensors are too large for one launch");
    }
    tasks.push_back({job, tiles, static_cast<int>(tile_count(job)), 0});
    tiles += tasks.back().tiles;
  }

  const int count = static_cast<int>(tasks.size());
  static std::mutex lock;
  static std::map<int, Workspace> workspaces;
  const std::lock_guard guard(lock);
  Workspace& workspace = workspaces[device];
  Task* device_tasks = workspace.tasks.at_least(count);
  DiffAccumulator* device_tiles = workspace.tiles.at_least(tiles);
  DiffAccumulator* device_results = workspace.results.at_least(count);
  std::vector<DiffAccumulator> results(count);
  check(cudaMemcpyAsync(device_tasks, tasks.data(), count * sizeof(Task), cudaMemcpyHostToDevice,
                        stream));
  accumulate_tiles<<<tiles, kLanes, 0, stream>>>(device_tasks, count, device_tiles, device_results);
  check(cudaGetLastError());
  check(cudaMemcpyAsync(results.data(), device_results, count * sizeof(DiffAccumulator),
                        cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));

  std::vector<Difference> differences;
  differences.reserve(count);
  for (int i = 0; i < count; ++i) differences.push_back(tasks[i].job.finish(results[i]));
  return differences;
}

}  // namespace gradparity
