#include "cases/json_file.h"

#include <cmath>
#include <random>

#include "scratch.h"

namespace gradparity {
namespace {

Json parsed(std::string_view text) { return Json::parse(text, "f.json"); }

TEST(Json, TakesAByteOrderMarkCrlfAndComments) {
  const Json read = parsed("\xef\xbb\xbf// top\r\n{\r\n\"a\": /* NaN \" */ \"x//NaN\" // end\r\n}");
  EXPECT_EQ(read.at("a").text(), "x//NaN");
}

TEST(Json, TakesTheNumbersThatPythonWrites) {
  const auto items = parsed("[5e7, 2.0, Infinity, -Infinity, NaN, \"NaN\"]").items();
  EXPECT_EQ(items[0].integer(), 50'000'000);
  EXPECT_EQ(items[1].integer(), 2);
  EXPECT_EQ(items[2].number(), INFINITY);
  EXPECT_EQ(items[3].number(), -INFINITY);
  EXPECT_TRUE(std::isnan(items[4].number()));
  EXPECT_EQ(items[5].text(), "NaN");
}

TEST(Json, AnErrorNamesTheFileThePlaceAndTheCause) {
  EXPECT_REFUSED(parsed(R"({"a": [0, {"b": 1.5}]})").at("a").items()[1].at("b").integer(),
                 "f.json: a[1].b: expected a whole number, found 1.5");
  EXPECT_REFUSED(parsed("{\n\"a\": 1,\n}"), "f.json: line 3: not valid JSON: JSON allows no comma");
  EXPECT_REFUSED(parsed(R"({"sed": 1})").allow_keys({"seed", "size"}), "did you mean 'seed'?");
  EXPECT_REFUSED(parsed(R"({"a": 1, "a": 2})"), "given twice");
  EXPECT_REFUSED(parsed(" \r\n"), "the file is empty");
  EXPECT_REFUSED(parsed(std::string_view("\xff\xfe{\0}\0", 6)), "save it as UTF-8");
}

TEST(Json, AWholeNumberMustFit) {
  for (const char* text : {"Infinity", "NaN", "1e19", "18446744073709551615", "true", "\"1\""}) {
    EXPECT_REFUSED(parsed(text).integer(), "expected a whole number") << text;
  }
  EXPECT_REFUSED(parsed("65").integer(1, 64), "from 1 to 64, found 65");
  EXPECT_REFUSED(parsed("1e999"), "too large");
}

TEST(Json, DepthAndSizeHaveLimits) {
  EXPECT_REFUSED(parsed(std::string(1'000'000, '[')), "nested more than 100 levels");
  const Scratch scratch;
  const auto file = scratch.write("large.json", "{}");
  std::filesystem::resize_file(file, kJsonSizeLimit + 1);
  EXPECT_REFUSED(Json::read(file), "larger than 64 MiB");
  EXPECT_REFUSED(Json::read(scratch / "absent.json"), "No such file");
  EXPECT_REFUSED(Json::read(scratch / "."), "Is a directory");
}

TEST(Json, CommentsGoWithTheItemTheyStandAboveInOrBeside) {
  std::string seen;
  for (const JsonComment& comment : json_comments(
           "//top\n{\"l\": [\n//a\r\n{\"k\": [\"//\"] /*b*/}, //c\n//d\n{}\n//e\n]} //end")) {
    seen += comment.text + (comment.item > 2 ? "" : std::to_string(comment.item));
  }
  EXPECT_EQ(seen, "//top//a0/*b*/0//c0//d1//e2//end");
}

TEST(Json, ADamagedFileIsReadOrRefusedAndNothingElse) {
  const std::string whole = R"({"a": [1, NaN, -Infinity, "x\"y"], /* c */ "b": {"c": 5e7}} // d)";
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text = whole;
    text[random() % text.size()] = static_cast<char>(random());
    text.erase(random() % text.size(), random() % 3);
    try {
      parsed(text).at("b").at("c").integer();
    } catch (const UsageError& error) {
      ++refused;
      EXPECT_THAT(error.what(), testing::StartsWith("f.json: "));
    }
  }
  EXPECT_GT(refused, 2500);
}

}  // namespace
}  // namespace gradparity
