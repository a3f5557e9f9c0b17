#include "recording/allocations.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "recording/thresholds.h"

namespace gradparity::allocations {
namespace {

// This byte, repeated, is a small finite number in every floating dtype.
constexpr int kPattern = 0x3c;
// Larger blocks come zeroed from the kernel, so they hold no stale values.
constexpr size_t kLargestFilled = size_t{32} << 20;

struct Tracker {
  std::mutex lock;
  std::unordered_map<void*, Allocation> blocks;
  Totals totals;
  int tag = -1;
};

// Never destroyed: tensors may be freed after static destructors have run.
Tracker& tracker() {
  static auto* const instance = new Tracker;
  return *instance;
}

std::atomic<bool> counting{false};
std::atomic<bool> in_recomputation{false};
void* (*real_allocate)(size_t) = nullptr;
void (*real_free)(void*) = nullptr;
/// The last argument is a c10::Device, which takes two bytes.
void (*real_report)(void*, int64_t, size_t, size_t, uint16_t) = nullptr;

void add_block(void* address, int64_t bytes, bool on_gpu) {
  Tracker& all = tracker();
  const std::lock_guard guard(all.lock);
  all.totals.uses_gpu |= on_gpu;
  if (all.totals.uses_gpu && !on_gpu && bytes != thresholds::kRandomStateBytes) return;
  const Allocation block{reinterpret_cast<uint64_t>(address), bytes, all.tag, in_recomputation};
  all.blocks[address] = block;
  if (block.tag == kUncounted) return;
  all.totals.allocated += block.bytes;
  all.totals.live += block.bytes;
  all.totals.peak = std::max(all.totals.peak, all.totals.live);
  if (block.recomputed) all.totals.live_recomputed += block.bytes;
}

void remove_block(void* address) {
  Tracker& all = tracker();
  const std::lock_guard guard(all.lock);
  const auto entry = all.blocks.extract(address);
  if (!entry || entry.mapped().tag == kUncounted) return;
  all.totals.live -= entry.mapped().bytes;
  if (entry.mapped().recomputed) all.totals.live_recomputed -= entry.mapped().bytes;
}

void* counted_allocate(size_t bytes) {
  void* address = real_allocate(bytes);
  if (address == nullptr || !counting) return address;
  if (bytes <= kLargestFilled) std::memset(address, kPattern, bytes);
  add_block(address, static_cast<int64_t>(bytes), /*on_gpu=*/false);
  return address;
}

void counted_free(void* address) {
  if (counting) remove_block(address);
  real_free(address);
}

void counted_report(void* address, int64_t bytes, size_t allocated, size_t reserved,
                    uint16_t device) {
  record_gpu_block(address, bytes);
  real_report(address, bytes, allocated, reserved, device);
}

/// The entries of its global offset table through which `library` reaches `symbol`. A build with a
/// procedure linkage table, such as pip's, lists them in DT_JMPREL; one with -fno-plt, such as
/// conda-forge's, in DT_RELA.
std::vector<void**> offset_table_entries(const link_map& library, std::string_view symbol) {
  std::unordered_map<ElfW(Sxword), ElfW(Addr)> dynamic;
  for (const ElfW(Dyn)* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    dynamic[entry->d_tag] = entry->d_un.d_ptr;
  }
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic[DT_SYMTAB]);
  const auto* names = reinterpret_cast<const char*>(dynamic[DT_STRTAB]);
  std::vector<void**> entries;
  for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(dynamic[table]),
                                dynamic[size] / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & relocation : relocations) {
      if (symbol == names + symbols[ELF64_R_SYM(relocation.r_info)].st_name) {
        entries.push_back(reinterpret_cast<void**>(library.l_addr + relocation.r_offset));
      }
    }
  }
  return entries;
}

bool make_writable(void** address) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  void* start = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) & ~(page - 1));
  return mprotect(start, page, PROT_READ | PROT_WRITE) == 0;
}

/// Has the loaded `library` call `replacement` in the place of `symbol`, which `real` then points
/// to.
template <class Function>
bool redirect(const char* library, const char* symbol, Function* replacement, Function*& real) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  link_map* map = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0)
    return false;
  const std::vector<void**> entries = offset_table_entries(*map, symbol);
  if (entries.empty() || !std::ranges::all_of(entries, make_writable)) return false;
  real = reinterpret_cast<Function*>(dlsym(handle, symbol));
  for (void** entry : entries) *entry = reinterpret_cast<void*>(replacement);
  return true;
}

/// Redirects the calls of c10::alloc_cpu and c10::free_cpu, and those with which the CUDA allocator
/// tells the profiler of each block. Their signatures are plain and the same in every release,
/// whereas c10::Allocator's layout would tie us to one.
bool install() {
  redirect("libc10_cuda.so", "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
           counted_report, real_report);
  return redirect("libc10.so", "_ZN3c108free_cpuEPv", counted_free, real_free) &&
         redirect("libc10.so", "_ZN3c109alloc_cpuEm", counted_allocate, real_allocate);
}

}  // namespace

void start() {
  [[maybe_unused]] static const bool installed = install();
  const std::lock_guard guard(tracker().lock);
  tracker().blocks.clear();
  tracker().totals = {.uses_gpu = tracker().totals.uses_gpu};
  in_recomputation = false;
  counting = true;
}

void stop() { counting = false; }

void record_gpu_block(void* address, int64_t bytes) {
  if (!counting) return;
  bytes > 0 ? add_block(address, bytes, /*on_gpu=*/true) : remove_block(address);
}

void set_tag(int tag) {
  const std::lock_guard guard(tracker().lock);
  tracker().tag = tag;
}

void set_recomputing(bool recomputing) { in_recomputation = recomputing; }

Totals totals() {
  const std::lock_guard guard(tracker().lock);
  return tracker().totals;
}

std::vector<Allocation> live() {
  const std::lock_guard guard(tracker().lock);
  std::vector<Allocation> blocks;
  blocks.reserve(tracker().blocks.size());
  for (const auto& [address, block] : tracker().blocks) blocks.push_back(block);
  return blocks;
}

Allocation retag(uint64_t address, int tag) {
  const std::lock_guard guard(tracker().lock);
  const auto found = tracker().blocks.find(reinterpret_cast<void*>(address));
  if (found == tracker().blocks.end()) return {};
  const Allocation before = found->second;
  found->second.tag = tag;
  return before;
}

}  // namespace gradparity::allocations
