#include <gtest/gtest.h>

#include "plain.h"

namespace gradparity::testing {
namespace {

TEST(KernelProperties, CompareAgreesWithThePlainReference) {
  const std::vector<Pair> pairs = random_pairs(1, 500);
  std::vector<DLTensor> views;
  for (const Pair& pair : pairs)
    views.insert(views.end(), {pair.reference.view(), pair.other.view()});
  std::vector<TensorPair> list;
  for (size_t i = 0; i < views.size(); i += 2) list.push_back({&views[i], &views[i + 1]});

  const std::vector<Difference> found = compare(list);
  ASSERT_EQ(found.size(), pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) {
    SCOPED_TRACE(i);
    expect_plain_answer(pairs[i], found[i]);
  }
  EXPECT_EQ(compare(list, 3), found);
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
