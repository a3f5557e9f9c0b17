#include "kernels/block.h"

#include <algorithm>

namespace gradparity::kernels {

uint64_t hash_bytes(const std::byte* data, int64_t offset, int64_t bytes) {
  uint64_t sum = 0;
  int64_t at = 0;
  for (; at + 8 <= bytes; at += 8)
    sum += stir(load<uint64_t>(data + at), key_of((offset + at) / 8));
  if (at == bytes) return sum;
  uint64_t last = 0;
  memcpy(&last, data + at, bytes - at);
  return sum + stir(last, key_of((offset + at) / 8));
}

void tally_block(Element element, const Block& block, Tally& tally) {
  tally.hash += hash_bytes(block.other, block.offset, block.bytes);
  tally.changed_bits |= memcmp(block.reference, block.other, block.bytes) != 0 ? 1 : 0;
  with_type(element, [&]<class T>(T) {
    constexpr int64_t kSize = sizeof(T);
    for (int64_t i = 0; i < block.bytes / kSize; ++i) {
      tally.add_values(load<T>(block.reference, i), load<T>(block.other, i),
                       block.offset / kSize + i);
    }
  });
}

}  // namespace gradparity::kernels
