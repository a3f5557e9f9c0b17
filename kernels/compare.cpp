#include "kernels/compare.h"
