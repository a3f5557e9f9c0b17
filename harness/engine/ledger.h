#pragma once

#include <cstdint>
#include <vector>

/// Counts the live CPU storages of torch, whoever holds them. Saved-tensor hooks would miss those
/// kept on a ctx or a module, and a dispatch mode would change which kernels run.
///
/// While it is on, new storages are also filled with a fixed pattern. Code that reads unwritten
/// memory then goes wrong every time, instead of sometimes finding the right values left there.
namespace gradparity::ledger {

struct Block {
  uint64_t address = 0;
  int64_t bytes = 0;
  int tag = -1;
};

/// Forgets every block and counts from now. False if this process has no torch to listen to.
bool start();
void stop();

/// Blocks allocated from now on carry `tag`.
void set_tag(int tag);

/// Bytes allocated since `start`, freed or not.
int64_t allocated();

std::vector<Block> live();

/// Marks the live block at `address` with `tag`. Gives it as it was, or an empty one.
Block retag(uint64_t address, int tag);

}  // namespace gradparity::ledger
