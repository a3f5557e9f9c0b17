// Highway compiles this file once for each instruction set and picks one at run time.
//
// A block of floating values is read once, with sums in fp32 (fp64 for fp64). The sums show
// whether that was safe. If not, the block, now in cache, is summed again in fp64, or failing that
// handed to the scalar loop, which takes any value.

#include "kernels/block.h"

#include "kernels/scalar.h"

// SSE has no fp16 conversion that keeps infinities, and the loops need vectors of a fixed size.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/block.cpp"
#include <hwy/foreach_target.h>
// These two must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gradparity::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

uint64_t hash_vectors(const std::byte* data, int64_t offset, int64_t bytes) {
  return hash_plainly(data, offset, bytes);
}

void accumulate_vectors(Element element, const Block& block, DiffAccumulator& accumulator) {
  add_words_plainly(block, accumulator);
  with_type(element, [&](auto type) { add_values_plainly<decltype(type)>(block, accumulator); });
}

#else

namespace hn = hwy::HWY_NAMESPACE;

template <class Lane>
using Tag = hn::ScalableTag<Lane>;
template <class Lane>
using Vector = hn::Vec<Tag<Lane> >;
using Words = Vector<uint64_t>;

constexpr int64_t kVectorBytes = sizeof(Words);
constexpr int64_t kStepBytes = 2 * kVectorBytes;
constexpr int64_t kPrefetchBytes = 3072;

template <class D>
HWY_INLINE hn::Vec<D> load_vector(D tag, const std::byte* data) {
  return hn::BitCast(
      tag, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(data)));
}

HWY_INLINE Words times_low_half(Words words, uint32_t factor) {
  return hn::MulEven(hn::BitCast(Tag<uint32_t>(), words), hn::Set(Tag<uint32_t>(), factor));
}

HWY_INLINE Words swap_halves(Words words) {
  return hn::BitCast(Tag<uint64_t>(), hn::Shuffle2301(hn::BitCast(Tag<uint32_t>(), words)));
}

#include "kernels/mix.inc"

/// Hashes consecutive vectors.
struct Hasher {
  Words keys;
  Words sum;

  HWY_INLINE explicit Hasher(int64_t offset) : sum(hn::Zero(Tag<uint64_t>())) {
    HWY_ALIGN uint64_t steps[kVectorBytes / 8];
#pragma GCC unroll 8
    for (int lane = 0; lane < kVectorBytes / 8; ++lane) steps[lane] = lane * kKeyStep;
    keys = hn::Load(Tag<uint64_t>(), steps) + hn::Set(Tag<uint64_t>(), key_of(offset / 8));
  }

  HWY_INLINE void add(Words words) {
    sum += mix(words, keys);
    keys += hn::Set(Tag<uint64_t>(), kKeyStep * (kVectorBytes / 8));
  }

  HWY_INLINE uint64_t total() const { return hn::GetLane(hn::SumOfLanes(Tag<uint64_t>(), sum)); }
};

/// Fills the lanes of `tag` with consecutive values of type T.
template <class T, class D>
HWY_INLINE hn::Vec<D> load_values(D tag, const std::byte* data) {
  if constexpr (std::is_same_v<T, hn::TFromD<D> >) {
    return load_vector(tag, data);
  } else if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return hn::PromoteTo(tag, load_values<T>(hn::Rebind<float, D>(), data));
  } else {
    using Half = std::conditional_t<std::is_same_v<T, Bf16>, hwy::bfloat16_t, hwy::float16_t>;
    return hn::PromoteTo(tag, load_vector(hn::Rebind<Half, D>(), data));
  }
}

template <class Lane>
struct Sums {
  Vector<Lane> error;
  Vector<Lane> reference;
  Vector<Lane> largest;

  HWY_INLINE Sums() : error(hn::Zero(Tag<Lane>())), reference(error), largest(error) {}

  HWY_INLINE void add(Vector<Lane> a, Vector<Lane> b) {
    const Vector<Lane> gap = hn::Abs(a - b);
    error = hn::MulAdd(gap, gap, error);
    reference = hn::MulAdd(a, a, reference);
    largest = hn::Max(largest, gap);
  }

  /// Takes kVectorBytes of each tensor, in any order.
  template <class T>
  HWY_INLINE void add_bytes(const std::byte* a, const std::byte* b) {
    const Tag<Lane> tag;
    if constexpr (std::is_same_v<T, Bf16> && std::is_same_v<Lane, float>) {
      // A bf16 is the upper half of an fp32, so the two in each word need a shift and a mask.
      const auto upper = hn::Set(Tag<uint32_t>(), 0xffff0000U);
      const auto x = load_vector(Tag<uint32_t>(), a);
      const auto y = load_vector(Tag<uint32_t>(), b);
      add(hn::BitCast(tag, hn::ShiftLeft<16>(x)), hn::BitCast(tag, hn::ShiftLeft<16>(y)));
      add(hn::BitCast(tag, x & upper), hn::BitCast(tag, y & upper));
    } else {
#pragma GCC unroll 4
      for (int64_t at = 0; at < kVectorBytes; at += kVectorBytes * sizeof(T) / sizeof(Lane)) {
        add(load_values<T>(tag, a + at), load_values<T>(tag, b + at));
      }
    }
  }
};

struct Totals {
  double error;
  double reference;
  double largest;
};

/// Sums the values in lanes of type Lane and, if `kWithWords`, adds the block's words to
/// `accumulator`.
template <class T, class Lane, bool kWithWords>
Totals sweep(Block block, DiffAccumulator& accumulator) {
  Sums<Lane> sums[2];  // Two chains of additions, to hide their latency.
  Hasher hasher(block.offset);
  Words changed = hn::Zero(Tag<uint64_t>());
  for (int64_t step = 0; step < block.bytes; step += kStepBytes) {
    hwy::Prefetch(block.reference + step + kPrefetchBytes);
    hwy::Prefetch(block.other + step + kPrefetchBytes);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const std::byte* a = block.reference + step + half * kVectorBytes;
      const std::byte* b = block.other + step + half * kVectorBytes;
      sums[half].template add_bytes<T>(a, b);
      if constexpr (kWithWords) {
        changed |= load_vector(Tag<uint64_t>(), a) ^ load_vector(Tag<uint64_t>(), b);
        hasher.add(load_vector(Tag<uint64_t>(), b));
      }
    }
  }
  accumulator.hash += hasher.total();
  accumulator.changed_bits |=
      hn::AllTrue(Tag<uint64_t>(), changed == hn::Zero(Tag<uint64_t>())) ? 0 : 1;
  const Tag<Lane> tag;
  return {hn::GetLane(hn::SumOfLanes(tag, sums[0].error + sums[1].error)),
          hn::GetLane(hn::SumOfLanes(tag, sums[0].reference + sums[1].reference)),
          hn::GetLane(hn::MaxOfLanes(tag, hn::Max(sums[0].largest, sums[1].largest)))};
}

/// Whether no square overflowed and those that underflowed cannot matter. NaN is not in range.
template <class Lane>
bool in_range(const Totals& totals, const Block& block) {
  constexpr double kLow = std::is_same_v<Lane, float> ? 0x1p-90 : 0x1p-900;
  constexpr double kHigh = std::is_same_v<Lane, float> ? FLT_MAX : 0x1p900;
  if (!(totals.error <= kHigh && totals.reference <= kHigh)) return false;
  if (totals.error < kLow && totals.largest > 0) return false;
  return totals.reference >= kLow ||
         (block.reference[0] == std::byte{0} &&
          memcmp(block.reference, block.reference + 1, block.bytes - 1) == 0);
}

/// The first element of the block that differs by `gap`. There must be one.
template <class T, class Lane>
int64_t find_gap(const Block& block, Lane gap) {
  const Tag<Lane> tag;
  for (int64_t i = 0;; i += kVectorBytes / sizeof(Lane)) {
    const auto gaps = hn::Abs(load_values<T>(tag, block.reference + i * sizeof(T)) -
                              load_values<T>(tag, block.other + i * sizeof(T)));
    const intptr_t lane = hn::FindFirstTrue(tag, gaps == hn::Set(tag, gap));
    if (lane >= 0) return block.offset / sizeof(T) + i + lane;
  }
}

/// The block is a whole number of steps long, and not empty.
template <class T>
void accumulate_steps(const Block& block, DiffAccumulator& accumulator) {
  using Lane = decltype(widen(T{}));
  Totals totals = sweep<T, Lane, true>(block, accumulator);
  const double largest = totals.largest;
  bool safe = in_range<Lane>(totals, block);
  if constexpr (std::is_same_v<Lane, float>) {
    if (!safe && largest <= FLT_MAX && !std::isnan(totals.error)) {
      totals = sweep<T, double, false>(block, accumulator);
      safe = true;  // Every value is finite, and fp64 holds the square of any of them.
    }
  }
  if (!safe) return add_values_plainly<T>(block, accumulator);
  accumulator.error.medium += totals.error;
  accumulator.reference.medium += totals.reference;
  if (largest > accumulator.largest)
    accumulator.add_gap(largest, find_gap<T>(block, static_cast<Lane>(largest)));
}

template <class T>
void accumulate_typed(Block block, DiffAccumulator& accumulator) {
  if constexpr (!std::is_integral_v<T>) {
    const int64_t head = block.bytes - block.bytes % kStepBytes;
    if (head > 0)
      accumulate_steps<T>({block.reference, block.other, block.offset, head}, accumulator);
    block = {block.reference + head, block.other + head, block.offset + head, block.bytes - head};
    if (block.bytes == 0) return;
  }
  add_words_plainly(block, accumulator);
  add_values_plainly<T>(block, accumulator);
}

uint64_t hash_vectors(const std::byte* data, int64_t offset, int64_t bytes) {
  Hasher hasher(offset);
  int64_t at = 0;
  for (; at + kVectorBytes <= bytes; at += kVectorBytes) {
    hasher.add(load_vector(Tag<uint64_t>(), data + at));
  }
  return hasher.total() + hash_plainly(data + at, offset + at, bytes - at);
}

void accumulate_vectors(Element element, const Block& block, DiffAccumulator& accumulator) {
  with_type(element, [&](auto type) { accumulate_typed<decltype(type)>(block, accumulator); });
}

#endif

}  // namespace gradparity::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradparity::kernels {

HWY_EXPORT(hash_vectors);
HWY_EXPORT(accumulate_vectors);

uint64_t hash_bytes(const std::byte* data, int64_t offset, int64_t bytes) {
  return HWY_DYNAMIC_DISPATCH(hash_vectors)(data, offset, bytes);
}

void accumulate_block(Element element, const Block& block, DiffAccumulator& accumulator) {
  HWY_DYNAMIC_DISPATCH(accumulate_vectors)(element, block, accumulator);
}

}  // namespace gradparity::kernels
#endif
