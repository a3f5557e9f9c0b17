// The parsers of what processes send each other, and of weights.

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <stdexcept>

#include "cases/error.h"
#include "recording/evaluation.h"
#include "schedule/channel.h"
#include "schedule/messages.h"
#include "targets.h"
#include "zoo/safetensors.h"

namespace gradparity::fuzz {
namespace {

std::string framed(const std::string& bytes) {
  const uint64_t size = bytes.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + bytes;
}

template <class Message>
bool decodes(const std::string& bytes) {
  Message message;
  try {
    message = decode<Message>(bytes);
  } catch (const std::runtime_error&) {
    return false;
  }
  const std::string again = encode(message);
  require(encode(decode<Message>(again)) == again, "a message reads back");
  return true;
}

constexpr std::array kDecoders{
    decodes<Command>,          decodes<Observation>, decodes<CaseResult>,        decodes<Trial>,
    decodes<port::Evaluation>, decodes<port::Given>, decodes<std::vector<Mode>>, decodes<Reply>,
    decodes<Assignment>,       decodes<Opened>,      decodes<Surveyed>};

/// The first byte picks the type.
bool message(const std::string& input) {
  return !input.empty() &&
         kDecoders[static_cast<uint8_t>(input[0]) % kDecoders.size()](input.substr(1));
}

std::vector<std::string> message_seeds() {
  const Snapshot loss{Role::loss, "loss", true, {kDLFloat, 32, 1}, {1}, "abcd"};
  const StepRecord step{.tensors = {loss},
                        .regions = {{}},
                        .spans = {{}},
                        .accumulations = {{"weight", {0, 1}}},
                        .ops = {{.name = "linear", .outputs = {{}}}},
                        .changes = {{}}};
  return {'\0' + encode(Command{.requests = {{"hf:llama", {Mode{}}}}}),
          '\1' + encode(Observation{.modules = {{}}, .steps = {step}, .failure = Failure{}}),
          '\2' + encode(CaseResult{.findings = {{.remedy = Remedy{}}}, .layers = {{}}}),
          '\3' + encode(Trial{.interventions = {Intervention::bypass}}),
          '\4' + encode(port::Evaluation{.weights = {loss}, .tied = {{"a", "b"}}})};
}

/// The input is all that the other end writes before it closes.
bool channel(const std::string& input) {
  auto [ours, theirs] = Channel::pair();
  const ssize_t sent = send(theirs.fd(), input.data(), input.size(), MSG_DONTWAIT);
  theirs = Channel();
  std::string heard;
  while (const auto message = ours.receive()) heard += framed(*message);
  require(ours.closed() && input.starts_with(heard), "messages arrive whole and in order");
  return std::ssize(heard) == sent;
}

const std::string kWeights = framed(R"({"__metadata__": {"format": "pt"},
    "a": {"dtype": "I16", "shape": [2, 1], "data_offsets": [0, 4]},
    "b": {"dtype": "F32", "shape": [], "data_offsets": [4, 8]}})") +
                             "abcdefgh";

bool lists(const std::filesystem::path& file) {
  std::map<std::string, zoo::StoredTensor> tensors;
  try {
    tensors = zoo::list_safetensors(file);
  } catch (const UsageError&) {
    return false;
  }
  for (const auto& [name, tensor] : tensors) {
    require(tensor.offset + tensor.bytes <= file_size(tensor.file), "a tensor lies in its file");
    std::vector<std::byte> bytes(tensor.bytes);
    tensor.read(bytes);
  }
  return true;
}

/// Text is also tried as a header of the right length, which a mutation seldom keeps.
bool safetensors(const std::string& input) {
  return lists(scratch_file("model.safetensors", input)) ||
         lists(scratch_file("model.safetensors", framed(input) + "abcdefgh"));
}

bool shard_index(const std::string& input) {
  static const auto shard = scratch_file("1.safetensors", kWeights);
  return lists(scratch_file("model.safetensors.index.json", input));
}

}  // namespace

std::vector<Target> binary_targets() {
  return {{"message", message, message_seeds()},
          {"channel", channel, {framed("one") + framed("") + framed("three")}},
          {"safetensors", safetensors, {kWeights, kWeights.substr(8, kWeights.size() - 16)}},
          {"shard_index",
           shard_index,
           {R"({"metadata": {}, "weight_map": {"a": "1.safetensors", "b": "1.safetensors"}})"}}};
}

}  // namespace gradparity::fuzz
