#include "device.h"

#include <ATen/DeviceAccelerator.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <torch/version.h>
#include <unistd.h>

#include "cases/error.h"

namespace gradparity::native {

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
  // The ranks exchange gradients through the host, so they may share a GPU.
  const auto index = static_cast<at::DeviceIndex>(rank.index % at::accelerator::deviceCount());
  at::accelerator::setDeviceIndex(index);
  return {at::kCUDA, index};
}

void make_deterministic(at::Device device, bool warn_only) {
  if (device.is_cpu()) return;
  at::globalContext().setDeterministicAlgorithms(true, warn_only);
  at::globalContext().setBenchmarkCuDNN(false);
}

std::vector<at::Generator> default_generators(at::Device device) {
  std::vector<at::Generator> all{at::globalContext().defaultGenerator(at::kCPU)};
  if (!device.is_cpu()) all.push_back(at::globalContext().defaultGenerator(device));
  return all;
}

}  // namespace gradparity::native
