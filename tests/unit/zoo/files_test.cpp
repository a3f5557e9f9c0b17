#include <random>

#include "scratch.h"
#include "zoo/config.h"
#include "zoo/safetensors.h"

namespace gradparity::zoo {
namespace {

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string one_tensor(const std::string& name, const std::string& fields) {
  return safetensors("{\"" + name + "\": {" + fields + "}}", "abcd");
}

const std::string four_bytes = R"("dtype": "I16", "shape": [2], "data_offsets": [0, 4])";

std::string contents(const StoredTensor& tensor) {
  std::string bytes(tensor.bytes, '\0');
  tensor.read(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

TEST(Config, ReadsAFileAsUsersSaveIt) {
  const Scratch folder;
  folder.write(
      "config.json",
      "\xEF\xBB\xBF{\r\n// note\r\n\"size\": 5e3, \"area\": [2, 3], \"model_type\": \"t5\"}\r\n");
  Config config = Config::read(folder.path);
  EXPECT_EQ(config.size("size", 1), 5000);
  EXPECT_THAT(config.area("area", 1), ::testing::ElementsAre(2, 3));
  EXPECT_EQ(config.text("model_type", ""), "t5");
  EXPECT_NO_THROW(config.refuse_unread());
}

TEST(Config, NamesTheOptionThatHasABadValue) {
  Config config = Config::parse(R"({"a": 1.5, "b": "no", "c": -1})");
  EXPECT_THAT([&] { config.size("a", 1); }, refused("a is 1.5"));
  EXPECT_THAT([&] { config.probability("a", 0); }, refused("from 0 to 1"));
  EXPECT_THAT([&] { config.flag("b", false); }, refused("b is \"no\""));
  EXPECT_THAT([&] { config.number("c", 1); }, refused("c is -1"));
  EXPECT_THAT([] { Config::parse("[1]"); }, refused("not a JSON object"));
}

TEST(Config, TellsANullTokenFromAnAbsentOne) {
  Config config = Config::parse(R"({"none": null, "large": 9})");
  EXPECT_EQ(config.token("none", 1, 9), std::nullopt);
  EXPECT_EQ(config.token("absent", 1, 9), 1);
  EXPECT_THAT([&] { config.token("large", 1, 9); }, refused("outside the vocabulary"));
}

TEST(Safetensors, FollowsAShardedIndex) {
  const Scratch folder;
  folder.write("1.safetensors", one_tensor("a", four_bytes));
  folder.write("2.safetensors",
               one_tensor("b", R"("dtype": "U8", "shape": [], "data_offsets": [3, 4])"));
  const auto index = [&](const std::string& map) {
    folder.write("model.safetensors.index.json", "{\"weight_map\": " + map + "}");
    return list_safetensors(folder.path);
  };
  const auto tensors = index(R"({"a": "1.safetensors", "b": "2.safetensors"})");
  EXPECT_EQ(contents(tensors.at("a")), "abcd");
  EXPECT_EQ(contents(tensors.at("b")), "d");
  EXPECT_THAT([&] { index(R"({"b": "1.safetensors"})"); }, refused("b is not in 1.safetensors"));
  EXPECT_THAT([&] { index(R"({"a": "3.safetensors"})"); }, refused("cannot read"));
  EXPECT_THAT([&] { index(R"({"a": "sub/1.safetensors"})"); }, refused("beside the index"));
}

TEST(Safetensors, RefusesAHeaderThatDoesNotFitTheData) {
  const Scratch folder;
  const std::map<std::string, std::string> problems{
      {R"("dtype": "I16", "shape": [4], "data_offsets": [0, 8])", "outside the file"},
      {R"("dtype": "I16", "shape": [2], "data_offsets": [-4, 0])", "outside the file"},
      {R"("dtype": "I16", "shape": [3], "data_offsets": [0, 4])", "has 4 bytes"},
      {R"("dtype": "U8", "shape": [4294967296, 4294967296], "data_offsets": [0, 0])", "0 bytes"},
      {R"("dtype": "F4", "shape": [8], "data_offsets": [0, 4])", "unsupported type F4"},
      {R"("dtype": "I16")", "bad safetensors header"}};
  for (const auto& problem : problems) {
    const auto file = folder.write("bad", one_tensor("a", problem.first));
    EXPECT_THAT([&] { list_safetensors(file); }, refused(problem.second));
  }
}

TEST(Safetensors, ADamagedFileIsRefusedOrReadWithinBounds) {
  const Scratch folder;
  const std::string whole = one_tensor("a", four_bytes);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(list_safetensors(folder.write("cut", whole.substr(0, size))), UsageError) << size;
  }
  std::mt19937 random(0);
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      for (const auto& [name, tensor] : list_safetensors(folder.write("damaged", damaged))) {
        EXPECT_LE(tensor.offset + tensor.bytes, whole.size());
      }
    } catch (const UsageError& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("damaged"));
    }
  }
}

}  // namespace
}  // namespace gradparity::zoo
