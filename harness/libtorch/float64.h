#pragma once

// Keeps a model in float64, whatever dtypes its code names.

#include "operators.h"
#include "tree.h"

namespace gradparity::native {

void widen_model(const Tree& tree);

/// Runs the operator with every floating argument and dtype widened. A cast to a 16-bit dtype still
/// rounds the values, since that rounding may be the fault.
void run_in_float64(Operator& call);

/// While it lives, new tensors are float64 if `on`.
class DefaultFloat64 {
 public:
  explicit DefaultFloat64(bool on) {
    if (on) c10::set_default_dtype(c10::scalarTypeToTypeMeta(at::kDouble));
  }
  DefaultFloat64(const DefaultFloat64&) = delete;
  DefaultFloat64& operator=(const DefaultFloat64&) = delete;
  ~DefaultFloat64() { c10::set_default_dtype(before_); }

 private:
  caffe2::TypeMeta before_ = c10::get_default_dtype();
};

}  // namespace gradparity::native
