// Inputs that once crashed a parser, or got through it.

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <thread>

#include "cases/error.h"
#include "recording/evaluation.h"
#include "schedule/channel.h"
#include "schedule/messages.h"
#include "targets.h"
#include "zoo/safetensors.h"

namespace gradparity::fuzz {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string length(uint64_t size) { return {reinterpret_cast<const char*>(&size), sizeof size}; }

auto corrupt() { return ThrowsMessage<std::runtime_error>(HasSubstr("is corrupt")); }

TEST(Channel, ACorruptLengthAllocatesOnlyForWhatArrives) {
  auto [ours, theirs] = Channel::pair();
  const std::string bytes = length(uint64_t{1} << 60) + "short";
  ASSERT_EQ(send(theirs.fd(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
  EXPECT_EQ(ours.poll(), std::nullopt);
  theirs = Channel();
  EXPECT_EQ(ours.receive(), std::nullopt);
}

TEST(Channel, AMessageLargerThanItsFirstBufferArrivesWhole) {
  auto ends = Channel::pair();
  std::string large;
  while (large.size() < 20'000'000) large += std::to_string(large.size()) + std::string(1000, ' ');
  const std::jthread sender([&] {
    ends.second.send(large);
    ends.second.send("next");
  });
  EXPECT_TRUE(ends.first.receive() == large);
  EXPECT_EQ(ends.first.receive(), "next");
}

TEST(Messages, ACountBeyondTheMessageIsRefused) {
  EXPECT_THAT([] { decode<Observation>(length(uint64_t{1} << 40)); }, corrupt());
  EXPECT_THAT([] { decode<Opened>(length(uint64_t{1} << 40)); }, corrupt());
}

TEST(Messages, AValueOutsideItsTypeOrATailIsRefused) {
  EXPECT_THAT([] { decode<CaseResult>(encode(CaseResult{.status = Status{9}})); }, corrupt());
  EXPECT_THAT([] { decode<Opened>(encode(Opened{}) + "x"); }, corrupt());
  std::string flag = encode(port::Given{});
  flag[sizeof(port::Task)] = 2;
  EXPECT_THAT([&] { decode<port::Given>(flag); }, corrupt());
}

TEST(Safetensors, RefusesDeepNestingAndSizesThatAreNotWhole) {
  const auto shaped = [](const std::string& shape) {
    const std::string header =
        R"({"a": {"dtype": "U8", "data_offsets": [0, 1], "shape": )" + shape + "}}";
    return [file = scratch_file("weights", length(header.size()) + header + "x")] {
      zoo::list_safetensors(file);
    };
  };
  EXPECT_NO_THROW(shaped("[1]")());
  EXPECT_THAT(shaped(std::string(200'000, '[') + std::string(200'000, ']')),
              ThrowsMessage<UsageError>(HasSubstr("nested more than")));
  for (const char* shape : {"[1e300]", "[1.5]", "[true]"}) {
    EXPECT_THAT(shaped(shape),
                ThrowsMessage<UsageError>(HasSubstr("a.shape[0]: expected a whole")));
  }
}

TEST(Safetensors, RefusesAShardWhoseNameIsTooLongForAFile) {
  const auto index =
      scratch_file("index.json", R"({"weight_map": {"a": ")" + std::string(300, 'x') + "\"}}");
  EXPECT_THAT([&] { zoo::list_safetensors(index); },
              ThrowsMessage<UsageError>(HasSubstr("cannot read")));
}

}  // namespace
}  // namespace gradparity::fuzz
