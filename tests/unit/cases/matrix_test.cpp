#include "cases/matrix.h"

#include <set>

#include "cases/causes.h"
#include "cases/outcome.h"
#include "cases/request.h"
#include "scratch.h"

namespace gradparity {
namespace {

template <class Enum>
class NamesOf : public testing::Test {};
using Enums = testing::Types<Checkpoint, Precision, Backward, Tuning, Parallel, Step, Status, Kind,
                             Cause, Device, Size>;
TYPED_TEST_SUITE(NamesOf, Enums);

TYPED_TEST(NamesOf, EachNameReadsBackInAnyLetterCase) {
  for (const TypeParam value : every<TypeParam>()) {
    std::string text(name(value));
    EXPECT_EQ(parse<TypeParam>(text), value);
    for (char& c : text) c = static_cast<char>(std::toupper(c));
    EXPECT_EQ(parse<TypeParam>(text), value);
  }
}

TEST(Names, ASlipGetsTheNearestName) {
  EXPECT_REFUSED(parse<Checkpoint>("nonreentrant"), "did you mean 'non-reentrant'?");
  EXPECT_REFUSED(parse<Precision>("fb16"), "unknown precision 'fb16'");
  EXPECT_EQ(nearest("lama", {"mamba", "llama", "llava"}), "llama");
  EXPECT_EQ(nearest("anything", {}), "");
}

TEST(Mode, ALabelHasEachAxisInOrder) {
  const Mode mode{Checkpoint::non_reentrant, Precision::bf16,   Backward::inside, Tuning::lora,
                  Parallel::ddp_static,      Step::two_forwards};
  EXPECT_EQ(label(mode), "non-reentrant/bf16/inside/lora/ddp-static/two-forwards");
}

TEST(Matrix, TheDefaultsGiveFortyModes) {
  EXPECT_EQ(expand({}).size(), 40);
  EXPECT_EQ(expand({{"parallel", "none"}}).size(), 20);
}

TEST(Matrix, AllIsEveryValueAndInsideNeedsAutocast) {
  Axes axes;
  size_t product = 1;
  for (const AxisHelp& help : axis_help()) {
    axes[help.axis] = "ALL";
    product *= help.values.size();
  }
  const std::vector<Mode> modes = expand(axes);
  EXPECT_EQ(modes.size(), product / 12 * 10);
  EXPECT_EQ(std::set(modes.begin(), modes.end()).size(), modes.size());
}

TEST(Matrix, SpellingOrderAndRepeatsChangeNothing) {
  EXPECT_EQ(expand({{"precision", " FP16, bf16,,fp16,"}}), expand({{"precision", "bf16,fp16"}}));
}

TEST(Matrix, ModesThatShareAControlAreNeighbours) {
  const std::vector<Mode> modes = expand({{"checkpoint", "offload,reentrant,selective"}});
  for (size_t i = 0; i < modes.size(); ++i) {
    for (size_t j = 0; j < modes.size(); ++j) {
      EXPECT_EQ(share_control(modes[i], modes[j]), i / 3 == j / 3);
    }
  }
}

TEST(Matrix, BadAxesAreRefused) {
  EXPECT_REFUSED(expand({{"precison", "bf16"}}), "did you mean 'precision'?");
  EXPECT_REFUSED(expand({{"tuning", ","}}), "--tuning needs a value");
  EXPECT_REFUSED(expand({{"precision", "fp32"}, {"backward", "inside"}}), "needs autocast");
}

TEST(Reproduce, QuotesTheSubjectAndNamesOptionsThatAreNotTheUsualOnes) {
  EXPECT_EQ(reproduce("it's.py", {}, {.seed = 3}),
            "gradparity run 'it'\\''s.py' --checkpoint reentrant --precision fp32 --tuning full "
            "--parallel none --seed 3");
}

}  // namespace
}  // namespace gradparity
