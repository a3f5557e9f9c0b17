#pragma once

#include "recording/host.h"
#include "schedule/channel.h"
#include "schedule/messages.h"

namespace gradparity {

/// What a warm parent does for the scheduler. The first four are as in Host.
class WorkerService {
 public:
  virtual ~WorkerService() = default;
  virtual std::vector<std::string> expand(const std::string& subject) = 0;
  virtual std::map<std::string, std::string> warm(const std::vector<Request>& requests) = 0;
  virtual std::vector<std::string> sources() { return {}; }
  virtual pid_t fork() { return ::fork(); }
  /// In a new worker: sends Opened, Surveyed, and then CaseEnded for each mode that it is given.
  virtual void work(const Assignment& job, Channel& channel) = 0;
};

/// Makes this process a warm parent: it answers the scheduler on the socket `fd` until that closes.
void serve(WorkerService& service, int fd);

/// The same for the subjects of a host.
void serve(Host& host, int fd);

}  // namespace gradparity
