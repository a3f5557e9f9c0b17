#pragma once

#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/portable.h"

namespace gradparity::kernels {

/// The dtypes that can be compared. Bool is read as u8, and a complex number as its two parts.
enum class Element : uint8_t { f64, f32, bf16, f16, i8, i16, i32, i64, u8, u16, u32, u64 };

struct Bf16 {
  uint16_t bits;
};

struct Fp16 {
  uint16_t bits;
};

/// Calls `action` with a value of the C++ type that stands for `element`.
template <class Action>
GRADPARITY_SHARED auto with_type(Element element, Action action) {
  // clang-format off
  switch (element) {
    case Element::f64: return action(double{});
    case Element::f32: return action(float{});
    case Element::bf16: return action(Bf16{});
    case Element::f16: return action(Fp16{});
    case Element::i8: return action(int8_t{});
    case Element::i16: return action(int16_t{});
    case Element::i32: return action(int32_t{});
    case Element::i64: return action(int64_t{});
    case Element::u8: return action(uint8_t{});
    case Element::u16: return action(uint16_t{});
    case Element::u32: return action(uint32_t{});
    default: return action(uint64_t{});
  }
  // clang-format on
}

/// Reads the `index`th T from memory of any alignment and type.
template <class T>
GRADPARITY_SHARED T load(const void* data, int64_t index = 0) {
  T value;
  memcpy(&value, static_cast<const std::byte*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

/// The value in the type that its arithmetic is done in.
template <class T>
GRADPARITY_SHARED double widen(T value) {
  return static_cast<double>(value);
}

GRADPARITY_SHARED float widen(float value) { return value; }

GRADPARITY_SHARED float widen(Bf16 value) {
  const uint32_t bits = uint32_t{value.bits} << 16;
  return load<float>(&bits);
}

GRADPARITY_SHARED float widen(Fp16 value) {
  const uint32_t magnitude = value.bits & 0x7FFFU;
  // Moves the exponent from fp16's bias to fp32's. Infinity and NaN keep an all-ones exponent.
  const uint32_t bits = (magnitude << 13) + ((magnitude >= 0x7C00U ? 224U : 112U) << 23);
  const float size =
      magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F : load<float>(&bits);
  return (value.bits & 0x8000U) != 0 ? -size : size;
}

/// |a - b|, rounded to fp32 for floating dtypes up to fp32, unless that would overflow. Integers
/// are subtracted first, since a double cannot tell large neighbours apart.
template <class T>
GRADPARITY_SHARED double distance(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<double>(static_cast<uint64_t>(a < b ? b : a) -
                               static_cast<uint64_t>(a < b ? a : b));
  } else {
    const auto gap = std::fabs(widen(a) - widen(b));
    return gap <= FLT_MAX ? gap : std::fabs(double{widen(a)} - double{widen(b)});
  }
}

}  // namespace gradparity::kernels
