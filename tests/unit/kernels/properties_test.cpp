#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "kernels/cuda/lane.h"
#include "plain.h"

namespace gradparity::testing {
namespace {

TEST(KernelProperties, EveryInstructionSetAgreesWithThePlainReference) {
  const std::vector<Pair> pairs = random_pairs(1, 500);
  const PairList list(pairs);
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_NEON, HWY_SCALAR | HWY_EMU128}) {
    if ((supported & target) == 0) continue;
    SCOPED_TRACE(target);
    hwy::SetSupportedTargetsForTest(target);
    const std::vector<Difference> found = compare(list.pairs);
    hwy::SetSupportedTargetsForTest(0);
    ASSERT_EQ(found.size(), pairs.size());
    for (size_t i = 0; i < pairs.size(); ++i) {
      SCOPED_TRACE(i);
      expect_plain_answer(pairs[i], found[i]);
    }
  }
}

TEST(KernelProperties, AnyNumberOfThreadsGivesTheSameAnswer) {
  Random random(3);
  std::vector<Pair> pairs = random_pairs(4, 10);
  std::vector<double> values(900001);
  for (double& value : values) value = static_cast<double>(random() >> 20) / 3;
  const Tensor reference = tensor_of(kFp64, values);
  for (double& value : values) value += static_cast<double>(random() >> 40) / 7;
  pairs.insert(pairs.begin() + 5, {reference, tensor_of(kFp64, values)});
  const PairList list(pairs);

  const std::vector<Difference> found = compare(list.pairs, 1);
  expect_plain_answer(pairs[5], found[5]);
  for (const int threads : {0, 2, 3, 64}) EXPECT_EQ(compare(list.pairs, threads), found);
}

TEST(KernelProperties, TheWorkOfGpuThreadsAgreesWithThePlainReferenceWhenRunOnTheCpu) {
  Random random(5);
  std::vector<Pair> pairs = random_pairs(6, 250);
  pairs.push_back(random_pair(random, kFp64, {7, 10001}));
  const PairList list(pairs);
  for (size_t i = 0; i < pairs.size(); ++i) {
    SCOPED_TRACE(i);
    const kernels::Job job(list.pairs[i]);
    kernels::DiffAccumulator accumulator;
    for (int lane = kernels::kLanes - 1; lane >= 0; --lane) {
      for (int64_t tile = 0; tile < tile_count(job); ++tile)
        accumulator.merge(accumulate_lane(job, tile, lane));
    }
    expect_plain_answer(pairs[i], job.finish(accumulator));
  }
}

TEST(KernelProperties, PackAndFingerprintTakeAnyViewOfAnyElementSize) {
  constexpr DLDataType kFloat8{10, 8, 1};
  constexpr DLDataType kFloat4Pair{17, 4, 2};
  const DLDataType types[] = {
      kBool,           kFloat8,          kFloat4Pair, kBf16, kFp32, kFp64, {kDLComplex, 128, 1},
      {kDLUInt, 8, 3}, {kDLFloat, 32, 3}};
  Random random(2);
  for (int i = 0; i < 360; ++i) {
    SCOPED_TRACE(i);
    const Tensor tensor = random_view(random, types[i % std::size(types)], random_shape(random));
    Tensor copy{tensor.type, tensor.shape, {}, Bytes(packed_size(tensor.view()))};
    pack(tensor.view(), copy.storage.data());
    ASSERT_EQ(copy.storage, tensor.packed());
    EXPECT_EQ(fingerprint(tensor.view()), fingerprint(copy.view()));
  }
}

}  // namespace
}  // namespace gradparity::testing
