#pragma once

#include <optional>
#include <string>
#include <utility>

namespace gradparity {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  /// Throws std::system_error, with `what` and errno, if `fd` is negative.
  Fd(int fd, const char* what);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_ = -1;
};

/// One end of a stream of whole messages between two processes.
class Channel {
 public:
  Channel() = default;
  explicit Channel(Fd socket) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> pair();

  /// -1 once the other end has closed, which poll skips.
  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] bool closed() const { return fd() < 0; }

  /// A message to a closed end is dropped; reading shows that it closed.
  void send(const std::string& message);
  /// The next message, or nothing if the other end closed first.
  std::optional<std::string> receive() { return read(true); }
  /// The next message if all of it has arrived.
  std::optional<std::string> poll() { return read(false); }

  void send_fd(int fd);
  Fd receive_fd();

 private:
  std::optional<std::string> read(bool wait);

  Fd socket_;
  std::optional<size_t> size_;  ///< Of the message being read, once its header is in.
  std::string buffer_;
  size_t filled_ = 0;
};

}  // namespace gradparity
