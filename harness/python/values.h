#pragma once

#include <nanobind/nanobind.h>

#include <utility>
#include <vector>

namespace gradparity {

/// Takes the result of a function of Python's C API, which is null if it has raised.
inline nanobind::object checked(PyObject* result) {
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

/// Exactly a bool, an int, a float or a str, and so none of their subclasses.
inline bool is_scalar(nanobind::handle value) {
  PyObject* object = value.ptr();
  return PyBool_Check(object) || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
         PyUnicode_CheckExact(object);
}

using Items = std::vector<std::pair<nanobind::object, nanobind::object>>;

/// Of a dict, or of any iterable of pairs. A copy, so Python code may change the dict meanwhile.
/// No method of a dict's subclass is called, since a lazy table may import all that it names.
inline Items items_of(nanobind::handle pairs) {
  Items items;
  if (!PyDict_Check(pairs.ptr())) {
    for (const nanobind::handle pair : pairs) items.emplace_back(pair[0], pair[1]);
    return items;
  }
  // An OrderedDict keeps its order apart from its items.
  if (!PyDict_CheckExact(pairs.ptr()) && PyDict_Size(pairs.ptr()) > 1) {
    const nanobind::object ordered = nanobind::module_::import_("collections").attr("OrderedDict");
    if (nanobind::isinstance(pairs, ordered)) return items_of(ordered.attr("items")(pairs));
  }
  items.reserve(PyDict_Size(pairs.ptr()));
  for (const auto [key, value] : nanobind::borrow<nanobind::dict>(pairs))
    items.emplace_back(nanobind::borrow(key), nanobind::borrow(value));
  return items;
}

}  // namespace gradparity
