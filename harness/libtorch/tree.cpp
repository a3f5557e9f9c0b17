#include "tree.h"

namespace gradparity::native {
namespace {

/// "Linear" for torch::nn::LinearImpl.
std::string short_type(const torch::nn::Module& module) {
  std::string type = module.name().substr(0, module.name().find('<'));
  type.erase(0, type.rfind(':') + 1);
  return type.ends_with("Impl") ? type.substr(0, type.size() - 4) : type;
}

/// By name and form, so that the layers of other libraries count as well as torch::nn's.
ModuleKind kind_of(const Tree::Node& node) {
  const std::string type = short_type(*node.module);
  if (node.module->named_parameters(/*recurse=*/false).contains("weight")) {
    if (type == "Linear")
      return node.path.ends_with("lm_head") ? ModuleKind::head : ModuleKind::linear;
    if (type == "Conv1d" || type == "Conv2d") return ModuleKind::convolution;
  }
  if (type == "Sequential") return ModuleKind::sequence;
  const bool list = type == "ModuleDict" || node.module->named_children().contains("0");
  return list ? ModuleKind::list : ModuleKind::other;
}

int significand_bits(at::ScalarType type) {
  static const std::map<at::ScalarType, int> bits{
      {at::kBFloat16, 8}, {at::kHalf, 11}, {at::kFloat, 24}, {at::kDouble, 53}};
  const auto found = bits.find(c10::toRealValueType(type));
  return found == bits.end() ? 0 : found->second;
}

}  // namespace

Tree::Tree(torch::nn::Module& root) { add(root, "", -1); }

void Tree::add(torch::nn::Module& module, const std::string& path, int parent) {
  const auto [entry, is_new] = indices_.try_emplace(&module, static_cast<int>(modules.size()));
  const int index = entry->second;
  if (is_new) modules.push_back({path, &module, parent, kind_of({path, &module})});
  const std::string prefix = path.empty() ? "" : path + ".";
  for (const bool parameter : {true, false}) {
    for (const auto& item :
         parameter ? module.named_parameters(false) : module.named_buffers(false)) {
      const Leaf leaf{prefix + item.key(), item.value(), index, parameter};
      const auto [first, added] = leaves_.try_emplace(leaf.tensor.unsafeGetTensorImpl(), leaf);
      if (added) {
        (parameter ? parameters : buffers).push_back(leaf);
      } else {
        tied[leaf.name] = first->second.name;
      }
    }
  }
  for (const auto& child : module.named_children())
    add(*child.value(), prefix + child.key(), index);
}

int Tree::index_of(const torch::nn::Module& module) const {
  const auto found = indices_.find(&module);
  return found == indices_.end() ? -1 : found->second;
}

const Tree::Leaf* Tree::find(const at::Tensor& tensor) const {
  const auto found = leaves_.find(tensor.unsafeGetTensorImpl());
  return found == leaves_.end() ? nullptr : &found->second;
}

std::vector<ModuleInfo> Tree::module_infos() const {
  std::vector<ModuleInfo> infos;
  infos.reserve(modules.size());
  for (const Node& node : modules)
    infos.push_back({node.path, short_type(*node.module), node.kind});
  return infos;
}

std::vector<ParameterInfo> Tree::parameter_infos() const {
  std::vector<ParameterInfo> infos;
  infos.reserve(parameters.size());
  for (const Leaf& parameter : parameters) {
    infos.push_back({parameter.name, parameter.tensor.numel(),
                     significand_bits(parameter.tensor.scalar_type())});
  }
  return infos;
}

}  // namespace gradparity::native
