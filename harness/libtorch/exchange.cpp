#include "exchange.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <system_error>

namespace gradparity::native {
namespace {

void expect(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace

/// The start of the file, which is all zeros at first. The ranks' bytes follow it.
struct Exchange::Header {
  std::atomic<uint32_t> arrivals;
  std::array<size_t, 64> sizes;
};

Exchange::Exchange(const Rank& rank)
    : rank(rank), file_(open(rank.store.c_str(), O_RDWR | O_CLOEXEC), "the ranks' file") {
  expect(fallocate(file_.get(), 0, 0, sizeof(Header)) == 0, "fallocate");
  void* memory = mmap(nullptr, sizeof(Header), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  expect(memory != MAP_FAILED, "mmap");
  header_ = static_cast<Header*>(memory);
}

Exchange::~Exchange() { munmap(header_, sizeof(Header)); }

/// A barrier. std::atomic::wait does not work across processes. The engine enforces the timeout.
void Exchange::meet() {
  const uint32_t all = ++meetings_ * rank.count;
  if (++header_->arrivals == all) syscall(SYS_futex, &header_->arrivals, FUTEX_WAKE, INT_MAX);
  for (uint32_t seen = 0; (seen = header_->arrivals) < all;) {
    syscall(SYS_futex, &header_->arrivals, FUTEX_WAIT, seen, nullptr);
  }
}

std::vector<std::string> Exchange::gather(std::string_view own) {
  header_->sizes.at(rank.index) = own.size();
  meet();
  for (int other = 0; other < rank.count; ++other) {
    if (header_->sizes.at(other) == own.size()) continue;
    throw std::runtime_error(
        fmt::format("the collectives do not match: rank {} has {} bytes, and rank {} has {}",
                    rank.index, own.size(), other, header_->sizes.at(other)));
  }
  // One call moves at most 2 GiB.
  const auto transfer = [&](auto move, auto* bytes, int index) {
    for (size_t done = 0; done < own.size();) {
      const ssize_t moved = move(file_.get(), bytes + done, own.size() - done,
                                 static_cast<off_t>(sizeof(Header) + index * own.size() + done));
      expect(moved > 0, "the ranks' file");
      done += moved;
    }
  };
  transfer(pwrite, own.data(), rank.index);
  meet();
  std::vector<std::string> all(rank.count, std::string(own.size(), '\0'));
  for (int other = 0; other < rank.count; ++other) transfer(pread, all[other].data(), other);
  return all;
}

}  // namespace gradparity::native
