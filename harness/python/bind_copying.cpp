#include "bind_copying.h"

#include "values.h"

namespace nb = nanobind;

namespace gradparity {
namespace {

bool is(nb::handle type, PyTypeObject& builtin) { return type.is(nb::handle(&builtin)); }

/// Copies built-in containers as copy.deepcopy does, and hands it all else, with the same memo.
class Copier {
 public:
  explicit Copier(nb::dict memo) : memo_(std::move(memo)) {}

  void copy_items(nb::handle from, nb::handle to) {
    for (const auto& [key, value] : items_of(from)) to[copy(key)] = copy(value);
  }

 private:
  nb::object copy(nb::handle value) {
    if (value.is_none() || is_scalar(value)) return nb::borrow(value);
    const nb::object id = checked(PyLong_FromVoidPtr(value.ptr()));
    if (PyObject* known = PyDict_GetItem(memo_.ptr(), id.ptr())) return nb::borrow(known);
    const nb::handle type = value.type();
    const bool is_empty_table =
        (type.is(ordered_dict_) || is(type, PySet_Type)) && nb::len(value) == 0;
    if (!is_empty_table && !is(type, PyDict_Type) && !is(type, PyList_Type))
      return deepcopy_(value, memo_);
    nb::object made = type();
    memo_[id] = made;
    if (is(type, PyDict_Type)) copy_items(value, made);
    if (is(type, PyList_Type)) {
      for (const nb::handle item : value) nb::borrow<nb::list>(made).append(copy(item));
    }
    return made;
  }

  nb::dict memo_;
  nb::object deepcopy_ = nb::module_::import_("copy").attr("deepcopy");
  nb::object ordered_dict_ = nb::module_::import_("collections").attr("OrderedDict");
};

}  // namespace

void bind_copying(nb::module_& module) {
  module.def(
      "copy_attributes",
      [](const nb::list& objects, const nb::dict& memo) {
        Copier copier(memo);
        for (const nb::handle object : objects) {
          const nb::object made = memo[checked(PyLong_FromVoidPtr(object.ptr()))];
          copier.copy_items(object.attr("__dict__"), made.attr("__dict__"));
        }
      },
      "Fills the new object that deepcopy's memo has for each of these.");
}

}  // namespace gradparity
