#include "schedule/channel.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>
#include <system_error>

namespace gradparity {
namespace {

constexpr size_t kFirstBuffer = 1 << 20;

/// A one-byte message with room for one descriptor.
struct Carrier {
  Carrier() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Fd::Fd(int fd, const char* what) : fd_(fd) {
  if (fd < 0) throw std::system_error(errno, std::generic_category(), what);
}

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

std::pair<Channel, Channel> Channel::pair() {
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {Channel(Fd(ends[0], "socketpair")), Channel(Fd(ends[1], "socketpair"))};
}

void Channel::send(const std::string& message) {
  const size_t size = message.size();
  for (std::string_view rest : {std::string_view(reinterpret_cast<const char*>(&size), sizeof size),
                                std::string_view(message)}) {
    while (!rest.empty()) {
      const ssize_t sent = ::send(fd(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) return;
      if (sent > 0) rest.remove_prefix(sent);
    }
  }
}

// It reads no further than the message's end, so that a descriptor can follow it.
std::optional<std::string> Channel::read(bool wait) {
  while (!closed()) {
    const size_t wanted = size_.value_or(sizeof(size_t));
    if (filled_ == wanted) {
      filled_ = 0;
      std::string whole = std::exchange(buffer_, {});
      if (std::exchange(size_, std::nullopt)) return whole;
      std::memcpy(&size_.emplace(), whole.data(), sizeof(size_t));
      continue;
    }
    // A length may be corrupt, so the buffer grows with what has really arrived.
    if (filled_ == buffer_.size()) {
      buffer_.resize(std::min(wanted, std::max(kFirstBuffer, 16 * filled_)));
    }
    const ssize_t got =
        recv(fd(), buffer_.data() + filled_, buffer_.size() - filled_, wait ? 0 : MSG_DONTWAIT);
    if (got > 0) {
      filled_ += got;
    } else if (got < 0 && errno == EAGAIN) {
      break;
    } else if (got == 0 || errno != EINTR) {
      socket_ = Fd();
    }
  }
  return {};
}

void Channel::send_fd(int fd) {
  Carrier carrier;
  cmsghdr* part = CMSG_FIRSTHDR(&carrier.header);
  part->cmsg_level = SOL_SOCKET;
  part->cmsg_type = SCM_RIGHTS;
  part->cmsg_len = CMSG_LEN(sizeof fd);
  std::memcpy(CMSG_DATA(part), &fd, sizeof fd);
  sendmsg(socket_.get(), &carrier.header, MSG_NOSIGNAL);
}

Fd Channel::receive_fd() {
  Carrier carrier;
  int received = -1;
  if (TEMP_FAILURE_RETRY(recvmsg(fd(), &carrier.header, MSG_CMSG_CLOEXEC)) > 0) {
    if (const cmsghdr* part = CMSG_FIRSTHDR(&carrier.header)) {
      std::memcpy(&received, CMSG_DATA(part), sizeof received);
    }
  }
  return {received, "receiving a descriptor"};
}

}  // namespace gradparity
