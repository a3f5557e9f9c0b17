#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <stdexcept>

#include "../plain.h"
#include "kernels/cuda/compare.h"

namespace gradparity::testing {
namespace {

class CudaKernel : public ::testing::Test {
 protected:
  void SetUp() override {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) GTEST_SKIP() << "no GPU";
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  }

  void TearDown() override {
    for (void* copy : copies) cudaFree(copy);
    if (stream != nullptr) cudaStreamDestroy(stream);
  }

  /// The copy is only queued, so a kernel on another stream would race with it.
  void upload(const Tensor& tensor, DLTensor& view) {
    ASSERT_EQ(cudaMalloc(&view.data, tensor.storage.size()), cudaSuccess);
    copies.push_back(view.data);
    view.device = {kDLCUDA, 0};
    ASSERT_EQ(cudaMemcpyAsync(view.data, tensor.storage.data(), tensor.storage.size(),
                              cudaMemcpyHostToDevice, stream),
              cudaSuccess);
  }

  cudaStream_t stream = nullptr;
  std::vector<void*> copies;
};

TEST_F(CudaKernel, AgreesWithThePlainReferenceAndWithItself) {
  Random random(7);
  std::vector<Pair> pairs = random_pairs(8, 500);
  for (const DLDataType type : {kFp64, kFp32, kBf16, kFp16}) {
    const Pair strided = random_pair(random, type, {7, 100001});
    pairs.push_back(strided);
    pairs.push_back({{type, {7, 100001}, {}, strided.reference.packed()},
                     {type, {7, 100001}, {}, strided.other.packed()}});
  }
  PairList list(pairs);
  for (size_t i = 0; i < pairs.size(); ++i) {
    ASSERT_NO_FATAL_FAILURE(upload(pairs[i].reference, list.views[2 * i]));
    ASSERT_NO_FATAL_FAILURE(upload(pairs[i].other, list.views[2 * i + 1]));
  }

  const std::vector<Difference> found = compare_cuda(list.pairs, stream);
  ASSERT_EQ(found.size(), pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    SCOPED_TRACE(i);
    expect_plain_answer(pairs[i], found[i]);
  }
  EXPECT_EQ(compare_cuda(list.pairs, stream), found);
}

TEST_F(CudaKernel, RefusesHostTensors) {
  const std::vector<Pair> pairs = random_pairs(9, 1);
  EXPECT_THROW(compare_cuda(PairList(pairs).pairs, stream), std::invalid_argument);
}

}  // namespace
}  // namespace gradparity::testing
