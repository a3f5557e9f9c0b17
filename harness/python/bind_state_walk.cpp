#include "bind_state_walk.h"

#include <cmath>
#include <string_view>
#include <unordered_set>

#include "values.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace gradparity {
namespace {

// These bound the time that a data set or a vocabulary in a global can cost.
constexpr int kDeepest = 12;
constexpr std::ptrdiff_t kItemsAtEachEnd = 1024;

bool is_subclass(nb::handle value, nb::handle classes) {
  const int found = PyObject_IsSubclass(value.type().ptr(), classes.ptr());
  if (found < 0) throw nb::python_error();
  return found != 0;
}

/// As the f-string of the two.
nb::object joined(nb::handle text, nb::handle value) {
  return checked(
      PyUnicode_Concat(text.ptr(), checked(PyObject_Format(value.ptr(), nullptr)).ptr()));
}

/// torch.compile marks what it has traced.
bool is_dynamos(nb::handle key) {
  Py_ssize_t size = 0;
  const char* text =
      PyUnicode_CheckExact(key.ptr()) ? PyUnicode_AsUTF8AndSize(key.ptr(), &size) : nullptr;
  if (text == nullptr) PyErr_Clear();
  return text != nullptr && std::string_view(text, size).starts_with("_dynamo_");
}

/// Of a long container, keeps the items at each end, and one hash for the scalars between them.
void keep_ends(Items& items) {
  if (std::ssize(items) <= 2 * kItemsAtEachEnd) return;
  const auto first = items.begin() + kItemsAtEachEnd;
  const auto last = items.end() - kItemsAtEachEnd;
  nb::list scalars;
  for (auto item = first; item != last; ++item) {
    if (is_scalar(item->second)) scalars.append(item->second);
  }
  *first = {nb::none(), nb::int_(nb::hash(nb::tuple(scalars)))};
  items.erase(first + 1, last);
}

/// Reads scalars and built-in containers, which is most of what modules hold. Whatever else it
/// meets goes to the methods of its subclass in Python.
class AttributeWalk {
 public:
  AttributeWalk(const nb::iterable& registered, nb::tuple values, nb::tuple sequences)
      : values_(std::move(values)), sequences_(std::move(sequences)) {
    for (const nb::handle object : registered) is_new(object);
  }

  /// True only the first time that it is asked about an object.
  bool is_new(nb::handle object) { return seen_.insert(object.ptr()).second; }

  void attributes(const nb::str& prefix, nb::handle pairs, int depth, bool among_globals,
                  nb::handle hidden) {
    for (const auto& [key, value] : items_of(pairs)) {
      if (value.is_none() || (!hidden.is_none() && PySet_Contains(hidden.ptr(), key.ptr()) == 1) ||
          is_dynamos(key))
        continue;
      if (is_scalar(value) && nb::len(prefix) > 0) {
        places[joined(prefix, key)] = value;
      } else {
        place(joined(prefix, key), value, depth, among_globals);
      }
    }
  }

  /// Appends to `contents` what `value` holds. Objects in it become places of their own.
  void add(nb::handle value, nb::handle name, nb::list contents, int depth, bool among_globals) {
    if (value.is_none()) return;
    const bool is_builtin = PyDict_CheckExact(value.ptr()) || PyList_CheckExact(value.ptr());
    if (!is_builtin && (is_scalar(value) || is_subclass(value, values_)))
      return contents.append(value);
    if (seen_.contains(value.ptr()) || depth > kDeepest) return;
    if (is_builtin || PyDict_Check(value.ptr()) || is_subclass(value, sequences_)) {
      container(value, name, contents, depth + 1, among_globals);
      // A container of a class that is written in Python may have attributes too.
      if ((PyType_GetFlags(Py_TYPE(value.ptr())) & Py_TPFLAGS_HEAPTYPE) != 0 &&
          !PyTuple_Check(value.ptr()))
        subclass().attr("_other")(value, name, contents, depth + 1, among_globals);
    } else {
      subclass().attr("_other")(value, name, contents, depth + 1, among_globals);
    }
  }

  nb::dict places;
  nb::dict containers;

 private:
  [[nodiscard]] nb::object subclass() const { return nb::find(this); }

  void place(nb::object name, nb::handle value, int depth, bool among_globals) {
    // Variables of several closures may have one name.
    PyObject* earlier = PyDict_GetItem(uses_.ptr(), name.ptr());
    const long uses = earlier == nullptr ? 1 : PyLong_AsLong(earlier) + 1;
    uses_[name] = uses;
    if (uses > 1) name = checked(PyUnicode_FromFormat("%U #%ld", name.ptr(), uses));
    const nb::list contents;
    add(value, name, contents, depth, among_globals);
    if (contents.empty()) return;
    places[name] = contents;
    containers[name] = value;
  }

  static Items numbered(nb::handle sequence) {
    nb::object ordered = nb::borrow(sequence);
    if (PyAnySet_Check(sequence.ptr()) && nb::len(sequence) > 1) {
      const nb::dict builtins = nb::builtins();
      ordered = builtins["sorted"](sequence, "key"_a = builtins["repr"]);
    }
    Items items;
    for (const nb::handle item : ordered)
      items.emplace_back(nb::int_(items.size()), nb::borrow(item));
    return items;
  }

  void container(nb::handle value, nb::handle name, nb::list& contents, int depth,
                 bool among_globals) {
    // Equal tuples may be one object, which says nothing about who shares them.
    if (!PyTuple_Check(value.ptr()) && !PyFrozenSet_Check(value.ptr())) is_new(value);
    const bool is_mapping = PyDict_Check(value.ptr());
    Items items = is_mapping ? items_of(value) : numbered(value);
    const size_t length = items.size();
    keep_ends(items);
    const size_t count = contents.size();
    for (const auto& [key, item] : items) {
      const size_t before = contents.size();
      if (is_scalar(item)) {
        contents.append(item);
      } else if (!item.is_none()) {
        subclass().attr("_item")(item, name, key, contents, depth, among_globals);
      }
      if (is_mapping && contents.size() > before && PyUnicode_Check(key.ptr()))
        contents.append(key);
    }
    if (contents.size() > count) contents.append(length);
  }

  nb::tuple values_;
  nb::tuple sequences_;
  nb::dict uses_;
  std::unordered_set<const PyObject*> seen_;
};

/// A scalar is its own token, apart from NaN, which does not equal itself.
nb::object token_of(nb::handle value, const nb::callable& token_of_other) {
  if (is_scalar(value) &&
      !(PyFloat_Check(value.ptr()) && std::isnan(PyFloat_AsDouble(value.ptr()))))
    return nb::borrow(value);
  if (!PyList_CheckExact(value.ptr())) return token_of_other(value);
  nb::list tokens;
  for (const nb::handle item : value) tokens.append(token_of(item, token_of_other));
  return std::move(tokens);
}

nb::dict tokens(const AttributeWalk& walk, const nb::callable& token_of_other) {
  nb::dict found;
  for (const auto& [name, value] : items_of(walk.places))
    found[name] = token_of(value, token_of_other);
  return found;
}

}  // namespace

void bind_state_walk(nb::module_& module) {
  nb::class_<AttributeWalk>(module, "AttributeWalk")
      .def(nb::init<const nb::iterable&, nb::tuple, nb::tuple>(), "registered"_a, "values"_a,
           "sequences"_a)
      .def_ro("places", &AttributeWalk::places)
      .def_ro("containers", &AttributeWalk::containers)
      .def("is_new", &AttributeWalk::is_new)
      .def("attributes", &AttributeWalk::attributes, "prefix"_a, "items"_a, "depth"_a = 0,
           "among_globals"_a = false, "hidden"_a = nb::none())
      .def("add", &AttributeWalk::add, "value"_a.none(), "name"_a, "contents"_a, "depth"_a,
           "among_globals"_a)
      .def("tokens", tokens);
}

}  // namespace gradparity
