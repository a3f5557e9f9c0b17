#pragma once

#include <torch/nn/module.h>

#include <map>
#include <unordered_map>

#include "recording/observation.h"

namespace gradparity::native {

/// A model's modules, parameters and buffers, each once and with the names that Python would give.
class Tree {
 public:
  struct Node {
    std::string path;
    torch::nn::Module* module = nullptr;
    int parent = -1;
    ModuleKind kind = ModuleKind::other;
  };
  struct Leaf {
    std::string name;
    at::Tensor tensor;
    int module = -1;
    bool parameter = false;
  };

  explicit Tree(torch::nn::Module& root);

  /// -1 for a module that is no part of the model.
  [[nodiscard]] int index_of(const torch::nn::Module& module) const;
  /// Null unless it is a parameter or a buffer.
  [[nodiscard]] const Leaf* find(const at::Tensor& tensor) const;

  [[nodiscard]] std::vector<ModuleInfo> module_infos() const;
  [[nodiscard]] std::vector<ParameterInfo> parameter_infos() const;

  std::vector<Node> modules;  ///< The root comes first, and parents before their children.
  std::vector<Leaf> parameters;
  std::vector<Leaf> buffers;
  std::map<std::string, std::string> tied;  ///< From each further name of a tensor to its first.

 private:
  void add(torch::nn::Module& module, const std::string& path, int parent);

  std::unordered_map<const torch::nn::Module*, int> indices_;
  std::unordered_map<const c10::TensorImpl*, Leaf> leaves_;
};

}  // namespace gradparity::native
