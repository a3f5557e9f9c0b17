#include "schedule/cuda_driver.h"

#include <dlfcn.h>

namespace gradparity {

bool cuda_has_started() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (driver == nullptr) return false;
  // Like most of the driver's functions, it gives an error until cuInit has been called.
  auto* count_devices = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  const bool has_started = count_devices != nullptr && count_devices(&count) == 0;
  dlclose(driver);
  return has_started;
}

}  // namespace gradparity
