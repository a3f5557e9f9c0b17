#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>
#include <stdexcept>

#include "plain.h"

namespace gradparity::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

template <class T>
void expect_norms_at_scale(DLDataType type, T scale) {
  SCOPED_TRACE(scale);
  const Difference found = compare_one(tensor_of(type, std::vector<T>(10000, scale)),
                                       tensor_of(type, std::vector<T>(10000, scale * 2)));
  EXPECT_NEAR(found.reference_norm / scale, 100, 1e-3);
  EXPECT_NEAR(found.error_norm / scale, 100, 1e-3);
  EXPECT_EQ(found.largest, scale);
  EXPECT_EQ(found.largest_at, 0);
}

TEST(Compare, NormsNeitherOverflowNorUnderflow) {
  for (const double scale : {1e-310, 1e-300, 1e-160, 1.0, 1e153, 1e300})
    expect_norms_at_scale(kFp64, scale);
  for (const float scale : {1e-45F, 1e-40F, 1e-22F, 1.0F, 1e18F, 1e38F})
    expect_norms_at_scale(kFp32, scale);
}

TEST(Compare, AGapBeyondTheRangeOfFp32IsStillFinite) {
  const Difference found = compare_one(tensor_of(kFp32, std::vector(64, FLT_MAX)),
                                       tensor_of(kFp32, std::vector(64, -FLT_MAX)));
  EXPECT_EQ(found.largest, 2.0 * FLT_MAX);
  EXPECT_NEAR(found.error_norm / FLT_MAX, 16, 1e-12);
  EXPECT_EQ(found.non_finite_other, 0);
}

TEST(Compare, OneTinyGapAmongEqualValuesIsFoundAtAnyPlace) {
  for (int place = 0; place < 4200; place += 13) {
    std::vector<float> values(4200, 1);
    values[place] = 0;
    const Tensor reference = tensor_of(kFp32, values);
    values[place] = 1e-44F;
    const Difference found = compare_one(reference, tensor_of(kFp32, values));
    EXPECT_FALSE(found.equal_bits);
    EXPECT_DOUBLE_EQ(found.error_norm, 1e-44F);
    EXPECT_EQ(found.largest_at, place);
  }
}

TEST(Compare, ValuesThatAreNotFiniteAreCountedAndLeftOut) {
  std::vector<float> reference(103, 1);
  std::vector<float> other = reference;
  reference[3] = other[3] = INFINITY;
  other[40] = NAN;
  other[102] = -INFINITY;
  other[41] = 3;
  const Difference found = compare_one(tensor_of(kFp32, reference), tensor_of(kFp32, other));
  EXPECT_EQ(found.non_finite_reference, 1);
  EXPECT_EQ(found.non_finite_other, 3);
  EXPECT_EQ(found.reference_norm, 10);
  EXPECT_EQ(found.error_norm, 2);
  EXPECT_EQ(found.largest_at, 41);
}

TEST(Compare, EqualBitsMeansBitsAndNotValues) {
  const Tensor nans = tensor_of(kFp32, std::vector(64, NAN));
  EXPECT_TRUE(compare_one(nans, nans).equal_bits);
  const Difference zeros = compare_one(tensor_of(kFp32, std::vector(64, 0.0F)),
                                       tensor_of(kFp32, std::vector(64, -0.0F)));
  EXPECT_FALSE(zeros.equal_bits);
  EXPECT_EQ(zeros.error_norm, 0);
}

TEST(Compare, ReadsEveryHalfPrecisionValue) {
  for (const DLDataType type : {kFp16, kBf16}) {
    for (int first = 0; first < 65536; first += 128) {
      std::vector<uint16_t> bits(128);
      for (int i = 0; i < 128; ++i) bits[i] = first + i;
      const Pair pair{tensor_of(type, std::vector<uint16_t>(128)), tensor_of(type, bits)};
      expect_plain_answer(pair, compare_one(pair.reference, pair.other));
    }
  }
}

TEST(Compare, LargeNeighbouringIntegersDifferByOne) {
  constexpr DLDataType kInt64{kDLInt, 64, 1};
  EXPECT_EQ(compare_one(tensor_of<int64_t>(kInt64, {INT64_MAX}),
                        tensor_of<int64_t>(kInt64, {INT64_MAX - 1}))
                .largest,
            1);
}

TEST(Compare, AComplexNumberCountsAsItsTwoParts) {
  Tensor reference = tensor_of<float>({kDLComplex, 64, 1}, {3, 4, 0, 0});
  Tensor other = tensor_of<float>(reference.type, {3, 4, 9, 9, 5, 12});
  reference.shape = other.shape = {2};
  other.strides = {2};
  const Difference found = compare_one(reference, other);
  EXPECT_EQ(found.reference_norm, 5);
  EXPECT_EQ(found.error_norm, 13);
  EXPECT_EQ(found.largest, 12);
  EXPECT_EQ(found.largest_at, 1);
  EXPECT_EQ(found.fingerprint, fingerprint(other.view()));
}

TEST(Compare, EmptyTensorsNeedNoData) {
  const Tensor empty{kFp32, {3, 0}, {1, 1}};
  EXPECT_EQ(compare_one(empty, empty), Difference{.fingerprint = fingerprint(empty.view())});
  EXPECT_TRUE(compare({}, 4).empty());
}

TEST(Compare, AMismatchNamesBothSides) {
  const Tensor tensor{kFp16, {2, 3}, {}, Bytes(12)};
  EXPECT_THAT(
      ([&] { compare_one(tensor, {kFp16, {3, 2}, {}, Bytes(12)}); }),
      ThrowsMessage<std::invalid_argument>(HasSubstr("is fp16 [2, 3], the other fp16 [3, 2]")));
  EXPECT_THAT(([&] { compare_one(tensor, {kBf16, {2, 3}, {}, Bytes(12)}); }),
              ThrowsMessage<std::invalid_argument>(HasSubstr("the other bf16 [2, 3]")));
}

TEST(Compare, RefusesWhatItCannotRead) {
  const Tensor float8{{10, 8, 1}, {4}, {}, Bytes(4)};
  EXPECT_THROW(compare_one(float8, float8), std::invalid_argument);
  EXPECT_THROW(packed_size(Tensor{{kDLInt, 4, 1}, {4}}.view()), std::invalid_argument);
  EXPECT_THROW(packed_size(Tensor{kFp32, {-1}}.view()), std::invalid_argument);
  EXPECT_THROW(packed_size(Tensor{kFp32, {INT64_MAX / 2}}.view()), std::invalid_argument);

  const Tensor tensor{kFp32, {1}, {}, Bytes(4)};
  DLTensor on_gpu = tensor.view();
  on_gpu.device.device_type = kDLCUDA;
  const TensorPair pair{&on_gpu, &on_gpu};
  float copy = 0;
  EXPECT_THROW(compare({&pair, 1}), std::invalid_argument);
  EXPECT_THROW(fingerprint(on_gpu), std::invalid_argument);
  EXPECT_THROW(pack(on_gpu, &copy), std::invalid_argument);
}

}  // namespace
}  // namespace gradparity::testing
