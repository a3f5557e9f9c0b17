#pragma once

#include <gradparity/checkpoint.h>

#include <type_traits>
#include <utility>

namespace torch::nn {
class Module;
}

namespace gradparity {

/// Sees each module that runs through call(). It stands in for module hooks, which LibTorch lacks.
class ModuleObserver {
 public:
  virtual ~ModuleObserver() = default;

  /// `input` is the first argument that is a floating tensor, or undefined. It may be replaced.
  virtual void enter(const torch::nn::Module& /*module*/, at::Tensor& /*input*/) {}

  /// Pairs with each enter(). `outputs` is null if the module threw.
  virtual void leave(const torch::nn::Module& /*module*/, const Tensors* /*outputs*/) {}
};

/// Installs `observer`, or none for null, and returns the one before. The caller keeps it alive.
ModuleObserver* observe_modules(ModuleObserver* observer);

namespace detail {

ModuleObserver* module_observer();

/// Appends the defined tensors in a tensor, container, tuple, or struct with a tensors() method.
template <class Value>
void collect(Tensors& found, const Value& value) {
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    if (value.defined()) found.push_back(value);
  } else if constexpr (requires { value.tensors(); }) {
    collect(found, value.tensors());
  } else if constexpr (requires { value.begin() != value.end(); }) {
    for (const auto& item : value) collect(found, item);
  } else if constexpr (requires { std::tuple_size<Value>::value; }) {
    std::apply([&](const auto&... items) { (collect(found, items), ...); }, value);
  }
}

template <class Argument>
constexpr bool is_tensor = std::is_same_v<std::remove_cvref_t<Argument>, at::Tensor>;

template <class Argument>
void keep_first_floating(at::Tensor& first, const Argument& argument) {
  if constexpr (is_tensor<Argument>) {
    if (!first.defined() && argument.defined() && argument.is_floating_point()) first = argument;
  }
}

/// `argument` as it was passed, or `after` if it is the tensor `before` and they differ.
template <class Argument>
decltype(auto) replaced(Argument&& argument, const at::Tensor& before, at::Tensor& after) {
  if constexpr (is_tensor<Argument>) {
    return static_cast<Argument>(argument.is_same(before) && !after.is_same(before) ? after
                                                                                    : argument);
  } else {
    return std::forward<Argument>(argument);
  }
}

}  // namespace detail

/// Returns `module->forward(arguments...)`, and tells the observer if there is one. `module` is a
/// pointer or a holder such as torch::nn::Linear.
template <class Pointer, class... Arguments>
auto call(Pointer&& module, Arguments&&... arguments) {
  ModuleObserver* observer = detail::module_observer();
  if (observer == nullptr) return module->forward(std::forward<Arguments>(arguments)...);

  at::Tensor given;
  (detail::keep_first_floating(given, arguments), ...);
  at::Tensor input = given;
  observer->enter(*module, input);
  auto result = [&] {
    try {
      return module->forward(detail::replaced(std::forward<Arguments>(arguments), given, input)...);
    } catch (...) {
      observer->leave(*module, nullptr);
      throw;
    }
  }();
  Tensors outputs;
  detail::collect(outputs, result);
  observer->leave(*module, &outputs);
  return result;
}

}  // namespace gradparity
