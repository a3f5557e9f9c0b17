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

void* counted_allocate(size_t bytes) {
  void* address = real_allocate(bytes);
  if (address == nullptr || !counting) return address;
  if (bytes <= kLargestFilled) std::memset(address, kPattern, bytes);
  Tracker& all = tracker();
  const std::lock_guard guard(all.lock);
  const Allocation block{reinterpret_cast<uint64_t>(address), static_cast<int64_t>(bytes), all.tag,
                         in_recomputation};
  all.blocks[address] = block;
  if (block.tag == kUncounted) return address;
  all.totals.allocated += block.bytes;
  all.totals.live += block.bytes;
  all.totals.peak = std::max(all.totals.peak, all.totals.live);
  if (block.recomputed) all.totals.live_recomputed += block.bytes;
  return address;
}

void counted_free(void* address) {
  if (counting) {
    Tracker& all = tracker();
    const std::lock_guard guard(all.lock);
    const auto entry = all.blocks.extract(address);
    if (entry && entry.mapped().tag != kUncounted) {
      all.totals.live -= entry.mapped().bytes;
      if (entry.mapped().recomputed) all.totals.live_recomputed -= entry.mapped().bytes;
    }
  }
  real_free(address);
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

/// Redirects libc10's own calls of c10::alloc_cpu and c10::free_cpu. Their signatures are plain
/// and the same in every release, whereas c10::Allocator's layout would tie us to one.
bool install() {
  constexpr const char* kAllocate = "_ZN3c109alloc_cpuEm";
  constexpr const char* kFree = "_ZN3c108free_cpuEPv";
  void* handle = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  link_map* library = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, &library) != 0) return false;
  const std::vector<void**> allocate = offset_table_entries(*library, kAllocate);
  const std::vector<void**> free = offset_table_entries(*library, kFree);
  for (const auto& entries : {allocate, free}) {
    if (entries.empty() || !std::ranges::all_of(entries, make_writable)) return false;
  }
  real_allocate = reinterpret_cast<decltype(real_allocate)>(dlsym(handle, kAllocate));
  real_free = reinterpret_cast<decltype(real_free)>(dlsym(handle, kFree));
  for (void** entry : allocate) *entry = reinterpret_cast<void*>(counted_allocate);
  for (void** entry : free) *entry = reinterpret_cast<void*>(counted_free);
  return true;
}

}  // namespace

bool start() {
  static const bool installed = install();
  const std::lock_guard guard(tracker().lock);
  tracker().blocks.clear();
  tracker().totals = {};
  in_recomputation = false;
  counting = installed;
  return installed;
}

void stop() { counting = false; }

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
