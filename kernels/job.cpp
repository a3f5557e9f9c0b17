#include "kernels/job.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace gradparity::kernels {
namespace {

constexpr uint8_t kBoolCode = 6;  // DLPack names it from version 0.8 on.

struct KnownType {
  uint8_t code;
  uint8_t bits;
  Element element;
  const char* name;
};

constexpr KnownType kKnownTypes[] = {
    {kDLFloat, 32, Element::f32, "fp32"},
    {kDLFloat, 64, Element::f64, "fp64"},
    {kDLBfloat, 16, Element::bf16, "bf16"},
    {kDLFloat, 16, Element::f16, "fp16"},
    {kDLInt, 8, Element::i8, "int8"},
    {kDLUInt, 8, Element::u8, "uint8"},
    {kDLInt, 16, Element::i16, "int16"},
    {kDLUInt, 16, Element::u16, "uint16"},
    {kDLInt, 32, Element::i32, "int32"},
    {kDLUInt, 32, Element::u32, "uint32"},
    {kDLInt, 64, Element::i64, "int64"},
    {kDLUInt, 64, Element::u64, "uint64"},
    {kBoolCode, 8, Element::u8, "bool"},
    {kDLComplex, 32, Element::f16, "complex32"},
    {kDLComplex, 64, Element::f32, "complex64"},
    {kDLComplex, 128, Element::f64, "complex128"},
};

const KnownType& known_type(DLDataType type) {
  for (const KnownType& known : kKnownTypes) {
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return known;
  }
  throw std::invalid_argument("compare: cannot read DLPack type code " + std::to_string(type.code) +
                              " with " + std::to_string(type.bits) + " bits and " +
                              std::to_string(type.lanes) + " lanes");
}

std::string describe(const DLTensor& tensor) {
  std::string text = std::string(known_type(tensor.dtype).name) + " [";
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    text += (axis > 0 ? ", " : "") + std::to_string(tensor.shape[axis]);
  }
  return text + "]";
}

const KnownType& common_type(const TensorPair& pair) {
  if (pair.reference == nullptr || pair.other == nullptr) {
    throw std::invalid_argument("compare: a pair lacks a tensor");
  }
  const DLTensor& a = *pair.reference;
  const DLTensor& b = *pair.other;
  const KnownType& type = known_type(a.dtype);
  if (&type != &known_type(b.dtype) ||
      !std::equal(a.shape, a.shape + a.ndim, b.shape, b.shape + b.ndim)) {
    throw std::invalid_argument("compare: the reference is " + describe(a) + ", the other " +
                                describe(b));
  }
  return type;
}

}  // namespace

Job::Job(const TensorPair& pair) {
  const KnownType& type = common_type(pair);
  element = type.element;
  parts = type.code == kDLComplex ? 2 : 1;
  reference = Layout(*pair.reference, type.bits / 8 / parts);
  other = Layout(*pair.other, type.bits / 8 / parts);
}

Difference Job::finish(const DiffAccumulator& accumulator) const {
  return {.equal_bits = accumulator.changed_bits == 0,
          .fingerprint = seal(accumulator.hash, bytes()),
          .error_norm = accumulator.error.root(),
          .reference_norm = accumulator.reference.root(),
          .largest = accumulator.largest,
          .largest_at = accumulator.largest_at / parts,
          .non_finite_reference = accumulator.non_finite_reference,
          .non_finite_other = accumulator.non_finite_other};
}

}  // namespace gradparity::kernels
