#include <cstdio>
#include <cstdlib>

#include "host.h"

int main(int argc, char** argv) {
  const long fd = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (fd <= 2) {
    std::fputs("gradparity starts this program itself. Try: gradparity run native:llama\n", stderr);
    return 2;
  }
  gradparity::native::serve_subjects(static_cast<int>(fd));
}
