#include "diagnosis/python_code.h"

#include <gmock/gmock.h>

#include <random>

#include "cases/json_file.h"
#include "reports/text.h"

namespace gradparity::python {
namespace {

std::string random_text(std::mt19937& random) {
  static const std::vector<std::string> pieces{"\"", "\\", "\n", "\r", "'",    "#",
                                               "$a", " ",  "x",  "é",  "#end", "\f"};
  std::string text;
  for (auto count = random() % 60; count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

TEST(PythonCode, ConditionsNestAndValuesAreIndentedLikeTheirLine) {
  const std::string source =
      "## Dropped.\nif x:\n#if a\n    $a\n#if not b\n    no b\n#else\n    $b\n#end\n#end\nend\n";
  EXPECT_EQ(fill(source, {{"a", "one\n\ntwo"}}), "if x:\n    one\n\n    two\n    no b\nend");
  EXPECT_EQ(fill(source, {{"a", ""}, {"b", "two"}}), "if x:\nend");
}

TEST(PythonCode, AnyTextStaysOneLiteralOrOneComment) {
  std::mt19937 random(14);
  for (int round = 0; round < 300; ++round) {
    const std::string text = random_text(random);
    const std::string filled = fill("$value", {{"value", literal(text)}, {"a", "wrong"}});
    EXPECT_EQ(filled.find_first_of("\n\r\f"), std::string::npos);
    EXPECT_EQ(Json::parse(filled, "literal").text(), text);
    EXPECT_EQ(comment(text).find_first_of("\r\f"), std::string::npos);
    EXPECT_THAT(lines_of(comment(text)), testing::Each(testing::StartsWith("# ")));
  }
}

TEST(PythonCode, OnlyModulesThatAreUsedAreImported) {
  EXPECT_EQ(imports_for("torch.random.seed(sys.argv, numpos.x, \"os.path\")"),
            "import sys\nimport torch");
}

}  // namespace
}  // namespace gradparity::python
