#pragma once

#include <ATen/ATen.h>
#include <gradparity/checkpoint.h>

#include <memory>
#include <optional>
#include <random>

namespace gradparity::testing {

/// A seeded program over 4x4 matrices, with shared weights, dropout, views and nested regions.
class RandomGraph {
 public:
  RandomGraph(std::mt19937& random, int inputs, int depth) {
    int values = inputs;
    const auto pick = [&](int count) { return static_cast<int>(random() % count); };
    for (int left = 2 + pick(5); left > 0; --left) {
      Step step{pick(operations), pick(values), pick(values), pick(weight_count)};
      if (depth > 0 && pick(3) == 0)
        step.region = std::make_shared<RandomGraph>(random, 2, depth - 1);
      values += step.region ? 2 : 1;
      steps_.push_back(step);
    }
    second_output_ = pick(values);
  }

  static constexpr int weight_count = 3;

  /// Gives two outputs. The second may be an input, or the first again.
  [[nodiscard]] Tensors run(const Tensors& inputs, const Tensors& weights,
                            std::optional<Flavour> flavour) const {
    const RegionFunction body = [this, weights, flavour](Tensors values) {
      for (const Step& step : steps_) {
        const Tensors operands{values[step.first], values[step.second]};
        const Tensors results =
            step.region
                ? step.region->run(operands, weights, flavour)
                : Tensors{apply(step.operation, operands[0], operands[1], weights[step.weight])};
        values.insert(values.end(), results.begin(), results.end());
      }
      return Tensors{values.back(), values[second_output_]};
    };
    return flavour ? checkpoint(body, inputs, {*flavour}) : body(inputs);
  }

 private:
  struct Step {
    int operation, first, second, weight;
    std::shared_ptr<RandomGraph> region;
  };

  static constexpr int operations = 8;
  static at::Tensor apply(int operation, const at::Tensor& a, const at::Tensor& b,
                          const at::Tensor& weight) {
    switch (operation) {
      case 0:
        return at::linear(a, weight).tanh();
      case 1:
        return a * b;
      case 2:
        return at::dropout(a, 0.3, /*train=*/true) + b;
      case 3:
        return at::matmul(a.softmax(-1), b);
      case 4:
        return (a + weight).relu_();
      case 5:
        return a.t();
      case 6:
        return a.narrow(0, 1, 1).expand({4, 4});
      default:
        return (a * at::randn({4, 4})).sin();
    }
  }

  std::vector<Step> steps_;
  int second_output_ = 0;
};

}  // namespace gradparity::testing
