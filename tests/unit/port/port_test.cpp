#include <cmath>
#include <random>

#include "port/locate.h"
#include "port/pairing.h"
#include "tensors.h"

namespace gradparity::port {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

auto refused(const std::string& text) {
  return ::testing::ThrowsMessage<UsageError>(HasSubstr(text));
}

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

Evaluation survey(const std::vector<std::string>& names,
                  std::map<std::string, std::string> tied = {}) {
  Evaluation evaluation{.tied = std::move(tied)};
  for (const std::string& name : names) evaluation.weights.push_back(tensor<float>({1, 2}, name));
  return evaluation;
}

TEST(Pairing, AnyNameOfATiedWeightWillDo) {
  const WeightPairing found =
      pair_weights(survey({"head.w", "extra"}, {{"embed.w", "head.w"}}),
                   survey({"embed.w", "pooler"}, {{"head.w", "embed.w"}}), Renames());
  EXPECT_THAT(found.compared, ElementsAre(FieldsAre("head.w", "embed.w")));
  EXPECT_THAT(found.tie_errors, IsEmpty());
  EXPECT_THAT(found.port_only, ElementsAre("extra"));
  EXPECT_THAT(found.reference_only, ElementsAre("pooler"));
}

TEST(Pairing, FindsATieThatOnlyOneSideHas) {
  const Evaluation tied = survey({"embed.w"}, {{"head.w", "embed.w"}});
  const Evaluation apart = survey({"embed.w", "head.w"});
  const WeightPairing untied = pair_weights(apart, tied, Renames());
  EXPECT_EQ(untied.copied.size(), 2);
  EXPECT_THAT(untied.tie_errors,
              ElementsAre(Field(&Finding::message, HasSubstr("one tensor in the reference"))));
  const WeightPairing overtied = pair_weights(tied, apart, Renames());
  EXPECT_THAT(overtied.tie_errors,
              ElementsAre(Field(&Finding::message, HasSubstr("one tensor in the port"))));
  EXPECT_THAT(overtied.reference_only, IsEmpty());
}

TEST(Pairing, NamesBothShapesAndRefusesRulesThatMergeNames) {
  Evaluation longer = survey({});
  longer.weights.push_back(tensor<float>({1, 2, 3}, "a"));
  EXPECT_THAT(pair_weights(longer, survey({"a"}), Renames()).shape_errors,
              ElementsAre(Field(&Finding::message, "a: the port has [3], the reference [2]")));
  EXPECT_THAT(
      [] {
        pair_weights(survey({"a", "b"}), survey({"a"}), Renames({"b=a"}));
      },
      refused("turns both a and b into a"));
}

TEST(Pairing, InputsWithNoNameInCommonGoByKind) {
  const Evaluation port{.inputs = {{tensor<int64_t>({1}, "labels")}, {tensor<float>({1}, "x")}}};
  const Evaluation reference{.inputs = {{tensor<float>({1}, "0")}, {tensor<int64_t>({1}, "1")}}};
  EXPECT_THAT(pair_inputs(port, reference, Renames()),
              ElementsAre(FieldsAre("x", "0"), FieldsAre("labels", "1")));
  EXPECT_THAT([&] { pair_inputs({}, reference, Renames()); },
              refused("no input like the reference's '0'"));
}

/// Dot products of seeded numbers, summed forwards or backwards, and times `factor`.
template <class Element>
Snapshot sums(unsigned seed, bool backwards, double factor) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<Element> results(100);
  for (Element& sum : results) {
    std::vector<Element> terms(32);
    for (Element& term : terms) term = static_cast<Element>(normal(random)) * normal(random);
    if (backwards) std::ranges::reverse(terms);
    for (const Element term : terms) sum += term;
    sum *= static_cast<Element>(factor);
  }
  return tensor(results);
}

/// A factor of zero stands for a port that does not run in float64.
DifferenceClass difference_class(unsigned seed, double fp32_factor, double fp64_factor) {
  const Snapshot reference = sums<float>(seed, false, 1),
                 port = sums<float>(seed, true, fp32_factor);
  const Snapshot reference_fp64 = sums<double>(seed, false, 1),
                 port_fp64 = sums<double>(seed, true, fp64_factor);
  return classify_difference(
             {}, {&reference, &port, &reference_fp64, fp64_factor == 0 ? nullptr : &port_fp64})
      .difference_class;
}

TEST(Classify, TellsAnotherOrderOfSumsFromAFaultOfAFewPartsInAMillion) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    EXPECT_EQ(difference_class(seed, 1, 1), DifferenceClass::vanishes);
    EXPECT_EQ(difference_class(seed, 1, 1 + 3e-8),
              DifferenceClass::rounding);  // A constant written as a float.
    EXPECT_EQ(difference_class(seed, 1 + 2e-6, 1 + 2e-6), DifferenceClass::fault);
    EXPECT_EQ(difference_class(seed, 1 + 2e-5, 1),
              DifferenceClass::fault);  // Only in the float32 code.
    EXPECT_EQ(difference_class(seed, 1, 0), DifferenceClass::rounding);
    EXPECT_EQ(difference_class(seed, 1 + 2e-6, 0), DifferenceClass::undecided);
    EXPECT_EQ(difference_class(seed, 1 + 2e-5, 0), DifferenceClass::fault);
  }
}

TEST(Classify, AReferenceThatDiffersFromItselfClearsNothing) {
  const Snapshot reference = sums<float>(1, false, 1), port = sums<float>(2, false, 1);
  const Snapshot reference_fp64 = sums<double>(3, false, 1), port_fp64 = sums<double>(4, false, 1);
  EXPECT_EQ(
      classify_difference({}, {&reference, &port, &reference_fp64, &port_fp64}).difference_class,
      DifferenceClass::undecided);
}

TEST(Classify, AMissingOrInfiniteGradientIsAFaultButMissingZerosAreNone) {
  const Snapshot tiny = tensor<float>({1e-20F}), zero = tensor<float>({0}),
                 huge = tensor<float>({INFINITY});
  EXPECT_EQ(classify_difference({}, {&tiny, nullptr}).difference_class, DifferenceClass::fault);
  EXPECT_EQ(classify_difference({}, {&tiny, &huge}).difference_class, DifferenceClass::fault);
  EXPECT_EQ(classify_difference({}, {&zero, nullptr}).difference_class, DifferenceClass::equal);
}

TEST(Classify, AnOutputMustBeInfiniteInTheSamePlaces) {
  const Snapshot first = tensor<float>({-INFINITY, 1, 2}),
                 second = tensor<float>({1, -INFINITY, 2});
  EXPECT_EQ(classify_difference({}, {&first, &second}).difference_class, DifferenceClass::fault);
  EXPECT_EQ(classify_difference({}, {&first, &first}).difference_class, DifferenceClass::equal);
}

/// Words such as "(a" and ")a" open and close a call; "!" marks a large and "~" a small
/// difference. Modules named B are blocks.
std::optional<std::string> located(const std::string& pass) {
  std::vector<Edge> edges;
  std::istringstream words(pass);
  for (std::string word; words >> word;) {
    TensorVerdict verdict;
    if (word.size() > 2) {
      verdict = {
          DifferenceClass::fault,
          {{}, Relation::differs, {.error_norm = word[2] == '!' ? 1 : 1e-5, .reference_norm = 1}}};
    }
    edges.push_back({word.substr(1, 1), word[0] == '(', word[1] == 'B', verdict});
  }
  const std::optional<FirstDivergence> divergence = first_divergence(edges);
  return divergence ? std::optional(divergence->module) : std::nullopt;
}

TEST(Locate, NamesTheModuleWhoseOwnCodeRanLast) {
  EXPECT_EQ(located("(a (q )q! (k )k (o! )o! )a!"), "q");
  EXPECT_EQ(located("(a (q )q (o! )o! )a!"), "a");
  EXPECT_EQ(located("(a )a (b! )b!"), "");
  EXPECT_EQ(located("(a (q )q )a"), std::nullopt);
}

TEST(Locate, IgnoresALargeDifferenceThatGoesAwayButNotASmallOne) {
  EXPECT_EQ(located("(a (q )q! )a (b )b!"), "b");
  EXPECT_EQ(located("(m (r )r! (B )B (n )n! )m!"), "n");
  EXPECT_EQ(located("(m (r )r! )m! (t (B )B )t"), "r");
  EXPECT_EQ(located("(a (q )q~ )a"), "q");
}

}  // namespace
}  // namespace gradparity::port
