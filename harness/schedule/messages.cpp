#include "schedule/messages.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

#include "engine/evaluation.h"

namespace gradparity {

void serialize(auto& archive, Mode& mode) {
  each_axis([&](auto axis) { archive(mode.*axis); });
}
void serialize(auto& archive, Options& one) {
  archive(one.device, one.size, one.pretrained, one.trust_remote_code, one.seed, one.ranks,
          one.timeout, one.python, one.deepspeed_config, one.deepspeed_json);
}
void serialize(auto& archive, Request& one) { archive(one.subject, one.modes, one.options); }
void serialize(auto& archive, Command& one) { archive(one.verb, one.requests, one.pid); }
void serialize(auto& archive, Reply& one) {
  archive(one.error, one.subjects, one.environment, one.number);
}
void serialize(auto& archive, Assignment& one) {
  archive(one.subject, one.options, one.threads, one.evaluate);
}
void serialize(auto& archive, Opened& one) { archive(one.bad_subject, one.sources); }
void serialize(auto& archive, Surveyed& one) {
  archive(one.model_class, one.parameters, one.notes);
}

template <class Message>
std::string encode(const Message& message) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(message);
  return std::move(stream).str();
}

template <class Message>
Message decode(std::string bytes) {
  std::istringstream stream(std::move(bytes));
  Message message;
  cereal::BinaryInputArchive{stream}(message);
  return message;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GRADPARITY_MESSAGE(Message)            \
  template std::string encode(const Message&); \
  template Message decode(std::string)
// NOLINTEND(bugprone-macro-parentheses)

GRADPARITY_MESSAGE(Command);
GRADPARITY_MESSAGE(Reply);
GRADPARITY_MESSAGE(Assignment);
GRADPARITY_MESSAGE(Opened);
GRADPARITY_MESSAGE(Surveyed);
GRADPARITY_MESSAGE(std::vector<Mode>);
GRADPARITY_MESSAGE(CaseResult);
GRADPARITY_MESSAGE(Trial);
GRADPARITY_MESSAGE(Observation);
GRADPARITY_MESSAGE(port::Given);
GRADPARITY_MESSAGE(port::Evaluation);

}  // namespace gradparity
