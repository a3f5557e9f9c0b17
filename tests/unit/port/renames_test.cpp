#include "port/renames.h"

#include "samples.h"

namespace gradparity::port {
namespace {

using ::testing::ElementsAre;

TEST(Renames, ReplaceWholePartsOnceAndInTurn) {
  const Renames rename({"q=q_proj", R"(block(\d+)=layers.$1)", "^=model."});
  EXPECT_EQ(rename("block12.seq.q.q"), "model.layers.12.seq.q_proj.q");
  EXPECT_THAT(Renames({"a=b", "b=c", "a=d"}).unused({"a.weight"}), ElementsAre("a=d"));
  EXPECT_THAT([] { Renames({"blocks"}); }, refused("FROM=TO"));
  EXPECT_THAT([] { Renames({"a(=b"}); }, refused("not a regular expression"));
}

TEST(Renames, ExpandDollarFormsAndKeepBackslashes) {
  const auto renamed = [](const std::string& to) { return Renames({"(b)(x)?=" + to})("a.b.c"); };
  EXPECT_EQ(renamed("$1_$&_$$1"), "a.b_b_$1.c");
  EXPECT_EQ(renamed("[$2$9$01]"), "a.[b].c");
  EXPECT_EQ(renamed("[$`$']"), "a.[a..c].c");
  EXPECT_EQ(renamed(R"(\1\\$x$)"), R"(a.\1\\$x$.c)");
  EXPECT_EQ(Renames({"^(layers|norm)=model.$&"})("norm.weight"), "model.norm.weight");
}

TEST(Renames, NameTheSyntaxThatRe2Lacks) {
  for (const char* rule : {"^(?=a)=b", "(?!a)b=c", "(?<=a)b=c", "(?<!a)b=c"}) {
    EXPECT_THAT([&] { Renames({rule}); }, refused("lookahead and lookbehind")) << rule;
  }
  EXPECT_THAT([] { Renames({R"((a)\1=b)"}); }, refused(R"(backreferences such as \1)"));
}

TEST(Renames, NestedRepetitionOnALongNameReturns) {
  const std::string name(100'000, 'a');
  EXPECT_EQ(Renames({"(a*)*b=c"})(name), name);
  EXPECT_EQ(Renames({"(a*)*b=c"})(name + "b"), "c");
}

}  // namespace
}  // namespace gradparity::port
