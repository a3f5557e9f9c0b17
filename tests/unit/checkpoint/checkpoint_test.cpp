#include <gradparity/call.h>
#include <gradparity/checkpoint.h>
#include <gradparity/observer.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/module.h>

#include "fixtures.h"
#include "random_graph.h"

namespace gradparity::testing {
namespace {

using at::Tensor;
using Choice = std::optional<Flavour>;

class AnyFlavour : public ::testing::TestWithParam<Flavour> {};
class WithGraph : public AnyFlavour {};
INSTANTIATE_TEST_SUITE_P(Checkpoint, AnyFlavour,
                         ::testing::Values(Flavour::reentrant, Flavour::non_reentrant,
                                           Flavour::offload));
INSTANTIATE_TEST_SUITE_P(Checkpoint, WithGraph,
                         ::testing::Values(Flavour::non_reentrant, Flavour::offload));

const RegionFunction sine = [](const Tensors& in) { return Tensors{in[0].sin().sin()}; };

struct Trial {
  bool autocast = false, frozen_inputs = false, second_order = false;
  at::ScalarType dtype = at::kFloat;
};

// The loss, every gradient, and the next random numbers.
Tensors run_graph(unsigned seed, const Trial& trial, Choice flavour) {
  std::mt19937 random(seed);
  const RandomGraph graph(random, 2, 2);
  at::manual_seed(seed);
  const Tensors weights{leaf(trial.dtype), leaf(trial.dtype), leaf(trial.dtype)};
  const Tensors inputs{leaf(trial.dtype), leaf(trial.dtype)};
  for (const Tensor& input : inputs) input.set_requires_grad(!trial.frozen_inputs);
  Tensor loss;
  {
    const Autocast autocast(trial.autocast);
    const Tensors outputs = graph.run(inputs, weights, flavour);
    loss = (outputs[0] * weights[0] + outputs[1] * at::randn({4, 4})).pow(2).sum();
  }
  if (trial.second_order) {
    for (const Tensor& gradient : torch::autograd::grad({loss}, weights, {}, true, true, true)) {
      if (gradient.defined()) loss = loss + gradient.pow(2).sum();
    }
  }
  loss.backward();
  return {loss,
          weights[0].grad(),
          weights[1].grad(),
          weights[2].grad(),
          inputs[0].grad(),
          inputs[1].grad(),
          at::rand({4})};
}

TEST_P(WithGraph, RandomGraphsKeepEveryBit) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    const Trial trial{(seed & 1) != 0, (seed & 2) != 0, (seed & 4) != 0};
    expect_equal(run_graph(seed, trial, GetParam()), run_graph(seed, trial, std::nullopt));
  }
}

TEST(Reentrant, RandomGraphsDifferOnlyByTheOrderOfSums) {
  int compared = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Tensors expected = run_graph(seed, {.dtype = at::kDouble}, std::nullopt);
    const Tensors actual = run_graph(seed, {.dtype = at::kDouble}, Flavour::reentrant);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].defined(), expected[i].defined()) << i;
      if (!expected[i].defined()) continue;
      EXPECT_TRUE(actual[i].allclose(expected[i], 1e-11, 1e-11)) << i;
      ++compared;
    }
  }
  EXPECT_GT(compared, 800);
}

TEST_P(AnyFlavour, FreesActivationsAndRecomputesOncePerBackward) {
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> activations;
  const auto function = [&](const Tensors& in) {
    const Tensor activation = in[0].exp();
    activations.push_back(activation.storage().getWeakStorageImpl());
    return Tensors{activation.sin()};
  };
  const Tensor loss = run(GetParam(), function, {leaf()})[0].sum();
  EXPECT_TRUE(activations.back().expired());
  for (const std::size_t runs : {2, 3}) {
    loss.backward({}, /*retain_graph=*/true);
    EXPECT_EQ(activations.size(), runs);
    EXPECT_TRUE(activations.back().expired());
  }
}

TEST_P(AnyFlavour, AnOuterRegionFreesTheInputsOfAnInnerOne) {
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> between;
  const auto outer = [&](const Tensors& in) {
    const Tensor inner_input = in[0] * 2;
    between = inner_input.storage().getWeakStorageImpl();
    return run(GetParam(), sine, {inner_input});
  };
  const Tensor x = leaf();
  const Tensor y = run(Flavour::non_reentrant, outer, {x})[0];
  EXPECT_TRUE(between->expired());
  y.sum().backward();
  expect_equal({x.grad()}, torch::autograd::grad({sine({x * 2})[0].sum()}, {x}));
}

TEST_P(AnyFlavour, ReleasesTheFunctionWithTheGraph) {
  const auto token = std::make_shared<int>();
  const auto output = [&] {
    return run(GetParam(), [token](auto& in) { return sine(in); }, {leaf()})[0];
  };
  std::ignore = output();
  EXPECT_EQ(token.use_count(), 1);
  const Tensor loss = output().sum();
  loss.backward();
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_THAT([&] { loss.backward(); }, throws("a second time"));
}

TEST_P(AnyFlavour, ReplaysAutocastAndDropoutAndTakesAnyTensors) {
  const auto step = [](Choice flavour) {
    at::manual_seed(1);
    const Tensor x = leaf(), weight = leaf();
    const auto function = [=](const Tensors& in) {
      const Tensor y = at::dropout(at::linear(in[0], weight), 0.5, true).index_select(0, in[2]);
      return Tensors{y.argmax(), y.tanh(), in[1], y * 3};
    };
    Tensors out;
    {
      const Autocast autocast(true);
      out = run(flavour, function, {x * 1, Tensor(), at::arange(3)});
    }
    out[1].sum().backward();
    EXPECT_FALSE(at::autocast::is_autocast_enabled(at::kCPU));
    return Tensors{out[0], out[1], out[2], x.grad(), weight.grad(), at::rand({4})};
  };
  expect_equal(step(GetParam()), step(std::nullopt));
}

TEST_P(AnyFlavour, DrawsNewNumbersWhenRandomStateIsNotPreserved) {
  Tensors draws;
  const auto function = [&](auto& in) {
    return Tensors{in[0] * draws.emplace_back(at::rand({4}))};
  };
  checkpoint(function, {leaf()}, {GetParam(), false})[0].sum().backward();
  EXPECT_FALSE(draws.at(0).equal(draws.at(1)));
}

TEST_P(AnyFlavour, NamesTheRegionWhoseRecomputationDiffers) {
  int rows = 4;
  const auto shrinking = [&](auto& in) { return Tensors{in[0].narrow(0, 0, rows--).sin()}; };
  const Tensor loss = checkpoint(shrinking, {leaf()}, {GetParam()})[0].sum();
  const std::string site = "checkpoint_test.cpp:" + std::to_string(__LINE__ - 1);
  EXPECT_THAT([&] { loss.backward({}, true); },
              throws("was Float [4, 4] on cpu and is now Float [3, 4]"));
  EXPECT_THAT([&] { loss.backward(); }, throws(site));
}

TEST_P(AnyFlavour, RefusesARegionThatEditsItsInput) {
  const auto editing = [](auto& in) { return Tensors{in[0].mul_(2).sin()}; };
  const Tensor loss = run(GetParam(), editing, {leaf() * 1})[0].sum();
  EXPECT_THAT([&] { loss.backward(); }, throws("place operation"));
}

TEST_P(WithGraph, RefusesARecomputationThatSavesMoreTensors) {
  int runs = 0;
  const auto growing = [&](const Tensors& in) { return runs++ == 0 ? sine(in) : sine(sine(in)); };
  const Tensor loss = run(GetParam(), growing, {leaf()})[0].sum();
  EXPECT_THAT([&] { loss.backward(); }, throws("saved tensors was 2 and is now 4"));
}

TEST_P(WithGraph, RefusesWhatAutogradWouldRefuseAsModified) {
  const Tensor weight = leaf();
  const Tensor stale =
      run(GetParam(), [=](auto& in) { return Tensors{in[0] * weight}; }, {leaf()})[0];
  weight.detach().add_(1);
  EXPECT_THAT([&] { stale.sum().backward(); }, throws("modified by an inplace operation"));
  const Tensor edited =
      run(GetParam(), [](auto& in) { return Tensors{in[0].exp().add_(1)}; }, {leaf()})[0];
  EXPECT_THAT([&] { edited.sum().backward(); }, throws("modified by an inplace operation"));
}

TEST_P(WithGraph, AllowsAGradientPenaltyAndRreluInsideTheRegion) {
  const auto step = [](Choice flavour) {
    at::manual_seed(2);
    const Tensor x = leaf(), weight = leaf();
    const auto function = [=](const Tensors& in) {
      const Tensor y = at::linear(in[0], weight).tanh();
      const Tensor slope = torch::autograd::grad({y.sum()}, {in[0]}, {}, true, true)[0];
      return Tensors{at::rrelu(y - slope.pow(2), 0.1, 0.3, /*training=*/true)};
    };
    run(flavour, function, {x})[0].sum().backward();
    return Tensors{x.grad(), weight.grad()};
  };
  expect_equal(step(GetParam()), step(std::nullopt));
}

TEST(Reentrant, RefusesAutogradGrad) {
  const Tensor x = leaf();
  const Tensor loss = run(Flavour::reentrant, sine, {x})[0].sum();
  EXPECT_THAT([&] { torch::autograd::grad({loss}, {x}); }, throws("use Flavour::non_reentrant"));
}

struct Log : RegionObserver {
  Log() { observe_regions(this); }
  ~Log() override { observe_regions(nullptr); }
  void plan(CheckpointCall& region, Tensors& inputs) override { steer(region, inputs); }
  void begin(const CheckpointCall& region, Phase phase, const Tensors& /*inputs*/) override {
    text += phase == Phase::forward ? "forward(" : "recomputation(";
    flavour = region.options.flavour;
  }
  void end(const CheckpointCall& /*region*/, Phase /*phase*/, const Tensors* outputs) override {
    text += outputs == nullptr ? "threw)" : std::to_string(outputs->size()) + ")";
  }
  void begin_backward(bool chosen) override { backwards += chosen ? "chosen(" : "all("; }
  void end_backward() override { backwards += ")"; }
  std::string backwards;
  std::function<void(CheckpointCall&, Tensors&)> steer = [](CheckpointCall&, Tensors&) {};
  std::string text;
  Choice flavour;
};

TEST_P(AnyFlavour, AnObserverForcesTheFlavourAndSeesBothPasses) {
  Log log;
  log.steer = [](CheckpointCall& region, Tensors&) { region.options.flavour = GetParam(); };
  checkpoint(sine, {leaf()})[0].sum().backward();
  EXPECT_THAT([] { checkpoint([](auto& in) { return Tensors{in.at(1)}; }, {leaf()}); },
              throws("range"));
  EXPECT_EQ(log.text, "forward(1)recomputation(1)forward(threw)");
  EXPECT_EQ(log.flavour, GetParam());
}

TEST(Observer, BypassesARegionAndReplacesItsInputsAndFunction) {
  Log log;
  const Tensor other = leaf();
  log.steer = [&](CheckpointCall& region, Tensors& inputs) {
    region.bypass = true;
    region.function = [inner = region.function](const Tensors& in) { return inner(inner(in)); };
    inputs = {other};
  };
  const Tensors outputs = checkpoint(sine, {leaf()});
  outputs[0].sum().backward();
  expect_equal(outputs, sine(sine({other})));
  EXPECT_EQ(log.text, "forward(1)");
}

TEST(Observer, SeesEachRunOfTheEngine) {
  const Log log;
  const Tensor x = leaf();
  run(Flavour::reentrant, sine, {x})[0].sum().backward();
  torch::autograd::grad({x.sum()}, {x});
  EXPECT_EQ(log.backwards, "all(all())chosen()");
}

TEST(Observer, ReplacesTheFirstFloatingInputOfAModule) {
  struct Sum : torch::nn::Module {
    static Tensor forward(const Tensor& count, Tensor& x, Tensor again, const Tensor& y) {
      again = x + again;
      return count * again + y;
    }
  } sum;
  struct Doubler : ModuleObserver {
    void enter(const torch::nn::Module& /*module*/, Tensor& input) override { input = input * 2; }
  } doubler;
  Tensor x = at::ones({});
  observe_modules(&doubler);
  const Tensor result = call(&sum, at::full({}, 10, at::kLong), x, Tensor(x), at::ones({}));
  observe_modules(nullptr);
  EXPECT_EQ(result.item<float>(), 41);
  EXPECT_EQ(x.item<float>(), 1);
}

}  // namespace
}  // namespace gradparity::testing
