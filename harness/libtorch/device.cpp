#include "device.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <torch/version.h>
#include <unistd.h>

#include "cases/error.h"

namespace gradparity::native {
namespace {

c10::CachingAllocator::Stat allocator_bytes(at::Device device) {
  const auto stats = c10::getDeviceAllocator(device.type())->getDeviceStats(device.index());
  return stats.allocated_bytes[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)];
}

}  // namespace

void load_cuda() {
  if (dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_GLOBAL) == nullptr) {
    throw UsageError{
        fmt::format("--device cuda: torch {} finds no GPU: {}", TORCH_VERSION, dlerror())};
  }
  // Query in a child: it initialises the CUDA driver, after which forks cannot use it.
  const pid_t child = fork();
  if (child == 0) _exit(at::hasCUDA() ? 0 : 1);
  int status = 1;
  if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
    throw UsageError{fmt::format("--device cuda: torch {} finds no GPU", TORCH_VERSION)};
  }
}

at::Device start_device(Device kind, const Rank& rank) {
  if (kind == Device::cpu) return at::kCPU;
  at::globalContext().lazyInitDevice(at::kCUDA);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/true);
  at::globalContext().setBenchmarkCuDNN(false);
  // The ranks exchange gradients through the host, so they may share a GPU.
  const auto index = static_cast<at::DeviceIndex>(rank.index % at::accelerator::deviceCount());
  at::accelerator::setDeviceIndex(index);
  return {at::kCUDA, index};
}

std::vector<at::Generator> default_generators(at::Device device) {
  std::vector<at::Generator> all{at::globalContext().defaultGenerator(at::kCPU)};
  if (!device.is_cpu()) all.push_back(at::globalContext().defaultGenerator(device));
  return all;
}

std::optional<int64_t> allocated_bytes(at::Device device) {
  if (device.is_cpu()) return {};
  return allocator_bytes(device).current;
}

void reset_peak_bytes(at::Device device) {
  if (!device.is_cpu()) c10::getDeviceAllocator(device.type())->resetPeakStats(device.index());
}

int64_t peak_bytes(at::Device device) { return device.is_cpu() ? 0 : allocator_bytes(device).peak; }

int64_t allocated_for(const std::vector<at::Tensor>& tensors) {
  constexpr size_t kGrain = 512;  // The allocator rounds each block up to this.
  std::set<const void*> seen;
  size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || !tensor.is_cuda() || !tensor.has_storage()) continue;
    if (seen.insert(tensor.storage().data()).second) {
      bytes += (tensor.storage().nbytes() + kGrain - 1) / kGrain * kGrain;
    }
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace gradparity::native
