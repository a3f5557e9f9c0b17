#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "recording/observation.h"

/// Keeps large tensors in a temporary file, each distinct one once, so that a model's gradients
/// take no memory beyond the model's own. The file has no name, and goes with its processes.
namespace gradparity::spill_file {

/// In a worker whose trials each get a fork: forks made from now on store into the file.
void open();

/// A process that is not a fork gets `descriptor()` from the worker, and passes it to `share`.
int descriptor();
void share(int fd);

/// In a fork that outlasts a trial, since the worker may free meanwhile what it had adopted.
void forget_adopted();

/// In a fork: the tensor's offset in the file, or nothing if it is small or no file is open.
/// Throws std::system_error if the disk is full.
std::optional<int64_t> put(const DLTensor& values, uint64_t fingerprint);

/// In the worker: the bytes that a fork has put. Their space is freed with the last pointer.
std::shared_ptr<const char> adopt(int64_t offset, int64_t size, uint64_t fingerprint);

/// The same for one tensor if it is in the file, and for every tensor of a run.
void adopt_tensor(Snapshot& snapshot);
void adopt_tensors(Run& run);

/// In a process that shares the file: makes readable a tensor that the worker has adopted.
void borrow(Snapshot& snapshot);

/// Drops from memory the pages that reading has brought in.
void release(const char* bytes, int64_t size);

}  // namespace gradparity::spill_file
