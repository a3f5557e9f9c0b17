#include "schedule/messages.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>
#include <stdexcept>

#include "recording/evaluation.h"
#include "schedule/command_messages.h"

namespace gradparity {
namespace {

void expect(bool holds) {
  if (!holds)
    throw std::runtime_error("a message between two of gradparity's processes is corrupt");
}

/// Reads what cereal's binary archive wrote. Cereal's own reader believes any count and any value,
/// and a subject shares its process with the channel.
class Reader : public cereal::InputArchive<Reader, cereal::AllowEmptyClassElision> {
 public:
  explicit Reader(std::string_view bytes) : InputArchive(this), rest_(bytes) {}

  [[nodiscard]] size_t left() const { return rest_.size(); }
  void take(void* into, size_t size) {
    expect(size <= left());
    rest_.remove_prefix(rest_.copy(static_cast<char*>(into), size));
  }

 private:
  std::string_view rest_;
};

template <class Number>
std::enable_if_t<std::is_arithmetic_v<Number>> load(Reader& reader, Number& number) {
  reader.take(&number, sizeof number);
}

void load(Reader& reader, bool& flag) {
  uint8_t byte = 0;
  reader(byte);
  expect(byte <= 1);
  flag = byte == 1;
}

template <class Bytes>
void load(Reader& reader, cereal::BinaryData<Bytes>& bytes) {
  reader.take(bytes.data, bytes.size);
}

template <class Value>
void load(Reader& reader, cereal::NameValuePair<Value>& named) {
  reader(named.value);
}

/// Every element takes at least a byte.
template <class Count>
void load(Reader& reader, cereal::SizeTag<Count>& count) {
  reader(count.size);
  expect(count.size <= reader.left());
}

/// Cereal calls this after it has read a value.
template <Named Enum>
void epilogue(Reader& /*reader*/, const Enum& value) {
  expect(static_cast<size_t>(value) < Names<Enum>::values.size());
}

}  // namespace
}  // namespace gradparity

template <>
struct cereal::traits::detail::get_output_from_input<gradparity::Reader> {
  using type = cereal::BinaryOutputArchive;
};

namespace gradparity {

void serialize(auto& archive, Mode& mode) {
  each_axis([&](auto axis) { archive(mode.*axis); });
}
void serialize(auto& archive, Options& options) {
  archive(options.device, options.size, options.pretrained, options.trust_remote_code, options.seed,
          options.ranks, options.batches, options.steps, options.timeout, options.python,
          options.compile_backend, options.deepspeed_config, options.deepspeed_json,
          options.loads_in_trials);
}
void serialize(auto& archive, Request& request) {
  archive(request.subject, request.modes, request.options);
}
void serialize(auto& archive, Command& command) {
  archive(command.verb, command.requests, command.pid);
}
void serialize(auto& archive, Reply& reply) {
  archive(reply.error, reply.subjects, reply.environment, reply.number, reply.started_cuda,
          reply.accesses);
}
void serialize(auto& archive, Assignment& assignment) {
  archive(assignment.subject, assignment.options, assignment.threads, assignment.evaluate);
}
void serialize(auto& archive, Opened& opened) {
  archive(opened.bad_subject, opened.sources, opened.started_cuda, opened.accesses);
}
void serialize(auto& archive, CaseEnded& ended) { archive(ended.result, ended.accesses); }
void serialize(auto& archive, Surveyed& surveyed) {
  archive(surveyed.model_class, surveyed.parameters, surveyed.notes, surveyed.configuration,
          surveyed.activity, surveyed.config, surveyed.built);
}

template <class Message>
std::string encode(const Message& message) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(message);
  return std::move(stream).str();
}

template <class Message>
Message decode(std::string bytes) {  // NOLINT(performance-unnecessary-value-param): frees them.
  Reader reader(bytes);
  Message message;
  reader(message);
  expect(reader.left() == 0);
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
GRADPARITY_MESSAGE(CaseEnded);
GRADPARITY_MESSAGE(CaseResult);
GRADPARITY_MESSAGE(Trial);
GRADPARITY_MESSAGE(Observation);
GRADPARITY_MESSAGE(Run);
GRADPARITY_MESSAGE(TrialOrder);
GRADPARITY_MESSAGE(MachineRequest);
GRADPARITY_MESSAGE(CommandMessage);
GRADPARITY_MESSAGE(ForkOrder);
GRADPARITY_MESSAGE(port::Given);
GRADPARITY_MESSAGE(port::Evaluation);

}  // namespace gradparity
