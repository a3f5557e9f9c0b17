// The CPU kernels beside the speed at which this machine reads memory. cpu_kernel.py runs this.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "kernels/compare.h"

namespace gradparity {
namespace {

constexpr int64_t kTensorBytes = int64_t{256} << 20;
constexpr DLDataType kFp64{kDLFloat, 64, 1};
constexpr DLDataType kFp32{kDLFloat, 32, 1};
constexpr DLDataType kBf16{kDLBfloat, 16, 1};
constexpr DLDataType kFp16{kDLFloat, 16, 1};

int threads() {
  const char* count = std::getenv("BENCH_THREADS");
  return count == nullptr ? 1 : std::max(1, std::stoi(count));
}

std::vector<uint64_t>& buffer(int side) {
  static std::vector<uint64_t> buffers[2];
  buffers[side].resize(kTensorBytes / 8, 1);
  return buffers[side];
}

/// Fills both buffers with values of either sign between 2^-7 and 2. If `noisy`, half of the
/// elements differ in their last bit.
void fill(DLDataType type, bool noisy) {
  const int fraction = type.code == kDLBfloat ? 7
                       : type.bits == 16      ? 10
                       : type.bits == 32      ? 23
                                              : 52;
  uint64_t ones = 0;
  for (int shift = 0; shift < 64; shift += type.bits) ones |= uint64_t{1} << shift;
  const uint64_t sign = uint64_t{1} << (type.bits - 1);
  const uint64_t free_bits = (sign | ((uint64_t{8} << fraction) - 1)) * ones;
  const uint64_t exponent = ((sign >> 1) - (uint64_t{8} << fraction)) * ones;
  std::mt19937_64 random;
  std::vector<uint64_t>& reference = buffer(0);
  std::vector<uint64_t>& other = buffer(1);
  for (size_t i = 0; i < reference.size(); ++i) {
    const uint64_t bits = random();
    reference[i] = (bits & free_bits) | exponent;
    other[i] = reference[i] ^ (noisy ? bits >> (type.bits - 2) & ones : 0);
  }
}

void count_bytes(benchmark::State& state) {
  state.SetBytesProcessed(state.iterations() * 2 * kTensorBytes);
  state.counters["tensor_bytes"] = kTensorBytes;
}

/// The C library's memcmp is a tuned loop that reads two streams and does nothing else.
void read_memory(benchmark::State& state) {
  fill(kFp32, false);
  const int count = threads();
  const size_t share = buffer(0).size() / count;
  for ([[maybe_unused]] auto iteration : state) {
    const auto read = [share](int part) {
      benchmark::DoNotOptimize(
          std::memcmp(&buffer(0)[part * share], &buffer(1)[part * share], share * 8));
    };
    std::vector<std::jthread> helpers;
    for (int part = 1; part < count; ++part) helpers.emplace_back(read, part);
    read(0);
  }
  count_bytes(state);
}

void compare_large(benchmark::State& state, DLDataType type) {
  fill(type, state.range(0) != 0);
  int64_t count = kTensorBytes * 8 / type.bits;
  const DLTensor reference{buffer(0).data(), {kDLCPU, 0}, 1, type, &count, nullptr, 0};
  const DLTensor other{buffer(1).data(), {kDLCPU, 0}, 1, type, &count, nullptr, 0};
  const TensorPair pair{&reference, &other};
  for ([[maybe_unused]] auto iteration : state)
    benchmark::DoNotOptimize(compare({&pair, 1}, threads()));
  count_bytes(state);
}

/// 256 fp32 values, packed or with the two middle axes swapped, as attention leaves them.
struct Tiny {
  float values[256] = {1, 2, 3};
  int64_t shape[4] = {2, 4, 4, 8};
  int64_t strides[2][4] = {{128, 32, 8, 1}, {128, 8, 32, 1}};

  DLTensor view(int64_t strided) {
    return {values, {kDLCPU, 0}, 4, kFp32, shape, strides[strided], 0};
  }
};

void fingerprint_tiny(benchmark::State& state) {
  Tiny tiny;
  const DLTensor view = tiny.view(state.range(0));
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(fingerprint(view));
}

void pack_tiny(benchmark::State& state) {
  Tiny tiny;
  const DLTensor view = tiny.view(state.range(0));
  float packed[256];
  for ([[maybe_unused]] auto iteration : state) {
    pack(view, packed);
    benchmark::DoNotOptimize(packed);
  }
}

void compare_100_tiny(benchmark::State& state) {
  Tiny tiny;
  const DLTensor view = tiny.view(0);
  const std::vector<TensorPair> pairs(100, {&view, &view});
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(compare(pairs));
}

void large(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("noisy")->DenseRange(0, 1)->MeasureProcessCPUTime()->UseRealTime();
}

BENCHMARK(read_memory)->MeasureProcessCPUTime()->UseRealTime();
BENCHMARK_CAPTURE(compare_large, float64, kFp64)->Apply(large);
BENCHMARK_CAPTURE(compare_large, float32, kFp32)->Apply(large);
BENCHMARK_CAPTURE(compare_large, bfloat16, kBf16)->Apply(large);
BENCHMARK_CAPTURE(compare_large, float16, kFp16)->Apply(large);
BENCHMARK(fingerprint_tiny)->ArgName("strided")->DenseRange(0, 1);
BENCHMARK(pack_tiny)->ArgName("strided")->DenseRange(0, 1);
BENCHMARK(compare_100_tiny);

}  // namespace
}  // namespace gradparity
