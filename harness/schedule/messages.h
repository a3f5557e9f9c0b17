#pragma once

#include <map>
#include <string>
#include <vector>

#include "cases/planning.h"
#include "dependencies/accesses.h"
#include "recording/observation.h"
#include "recording/trial.h"
#include "reports/result.h"

// What the processes tell each other. Both ends are always the same build.

namespace gradparity {

/// From the scheduler to a warm parent. `fork` is followed by two descriptors: the worker's
/// channel and its output.
struct Command {
  enum class Verb { expand, warm, fork, reap, dismiss };
  Verb verb = Verb::expand;
  std::vector<Request> requests;
  int pid = 0;
};

struct Reply {
  std::string error;
  std::vector<std::string> subjects;  ///< After `warm`, the sources that the parent has loaded.
  std::map<std::string, std::string> environment;
  int number = 0;                ///< The new worker's pid, or how the reaped one ended.
  bool started_cuda = false;     ///< After `warm`.
  std::vector<Access> accesses;  ///< Since its last reply.
};

/// From the scheduler to a new worker. Lists of modes follow once it has sent Surveyed.
struct Assignment {
  std::string subject;
  Options options;
  int threads = 1;
  bool evaluate = false;  ///< One port::Given follows instead, and the answer is its Evaluation.
};

/// A worker's first answer, followed by CaseEnded for each mode.
struct Opened {
  std::string bad_subject;  ///< Set if the subject is bad input.
  std::vector<std::string> sources;
  bool started_cuda = false;  ///< So the worker ends, and another must take its place.
  std::vector<Access> accesses;
};

/// Comes before the first CaseEnded.
struct Surveyed {
  std::string model_class;
  int64_t parameters = 0;
  std::vector<std::string> notes;
  Configuration configuration;
  std::string
      activity;  ///< If set, this only says what the worker is busy with, and another follows.
  std::string config;
  Opened built;  ///< For a subject that is built in each trial.
};

struct CaseEnded {
  CaseResult result;
  std::vector<Access> accesses;  ///< Of the worker and its trials, since its last message.
};

/// From a worker to a TunedParent.
struct TrialOrder {
  Trial trial;
  int ranks = 1;
  int threads = 1;

  void serialize(auto& archive) { archive(trial, ranks, threads); }
};

/// Defined for the messages above, std::vector<Mode>, CaseResult, Trial, Observation and Run.
template <class Message>
std::string encode(const Message& message);
template <class Message>
Message decode(std::string bytes);

}  // namespace gradparity
