// Keeps gradparity attached to every process of a command, also where a shell script sets
// LD_PRELOAD or PYTHONPATH, or starts a program with no variables at all.

#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "dependencies/preload/libc.h"
#include "format.h"

namespace {

using namespace gradparity::journal;
using Words = char* const*;

const char* library = "";

// Looked up now, since a child of vfork must not call the loader.
const auto plain_execve = LIBC(execve);
const auto plain_execvpe = LIBC(execvpe);
const auto plain_spawn = LIBC(posix_spawn);
const auto plain_spawnp = LIBC(posix_spawnp);

/// A shell has getenv and putenv of its own, which do not work before its main function.
const char* variable(const char* name) { return LIBC(getenv)(name); }
void set_variable(char* line) { LIBC(putenv)(line); }

void put_startup_folder_first() {
  const char* startup = variable(kStartupVariable);
  const char* paths = variable("PYTHONPATH");
  if (startup == nullptr || (paths != nullptr && strncmp(paths, startup, strlen(startup)) == 0))
    return;
  const bool empty = paths == nullptr || paths[0] == '\0';
  char* joined = nullptr;
  if (asprintf(&joined, "PYTHONPATH=%s%s%s", startup, empty ? "" : ":", empty ? "" : paths) > 0)
    set_variable(joined);
}

__attribute__((constructor(101))) void set_variables() {
  Dl_info own{};
  char* path = nullptr;
  if (dladdr(reinterpret_cast<void*>(set_variables), &own) == 0) return;
  library = own.dli_fname;
  const int folder_length = static_cast<int>(strlen(library) - strlen(kLibrary));
  if (asprintf(&path, "%.*s%s", folder_length, library, kEnvironment) < 0) return;
  if (FILE* file = fopen(path, "re")) {
    // Each line stays allocated, as putenv requires.
    size_t size = 0;
    for (char* line = nullptr; getdelim(&line, &size, '\0', file) > 0; line = nullptr)
      set_variable(line);
    fclose(file);
  }
  free(path);
  put_startup_folder_first();
}

/// Calls `start` with the variables, and this library in their LD_PRELOAD. It allocates only on the
/// stack, for the sake of vfork.
int with_library(Words variables, const auto& start) {
  constexpr const char* kName = "LD_PRELOAD=";
  size_t count = 0;
  while (variables != nullptr && variables[count] != nullptr) ++count;
  auto** changed = static_cast<char**>(alloca((count + 2) * sizeof(char*)));
  const char* others = kName;
  size_t kept = 0;
  for (size_t index = 0; index < count; ++index) {
    if (strncmp(variables[index], kName, strlen(kName)) == 0) {
      others = variables[index];
    } else {
      changed[kept++] = variables[index];
    }
  }
  if (strstr(others, library) != nullptr) return start(variables);
  changed[kept] = static_cast<char*>(alloca(strlen(others) + strlen(library) + 2));
  stpcpy(stpcpy(stpcpy(changed[kept], others), " "), library);
  changed[kept + 1] = nullptr;
  return start(changed);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int execve(const char* path, Words arguments, Words variables) {
  return with_library(variables, [&](Words all) { return plain_execve(path, arguments, all); });
}

int execvpe(const char* name, Words arguments, Words variables) {
  return with_library(variables, [&](Words all) { return plain_execvpe(name, arguments, all); });
}

int execv(const char* path, Words arguments) { return execve(path, arguments, environ); }

int execvp(const char* name, Words arguments) { return execvpe(name, arguments, environ); }

int posix_spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* options, Words arguments, Words variables) {
  return with_library(variables, [&](Words all) {
    return plain_spawn(pid, path, actions, options, arguments, all);
  });
}

int posix_spawnp(pid_t* pid, const char* name, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* options, Words arguments, Words variables) {
  return with_library(variables, [&](Words all) {
    return plain_spawnp(pid, name, actions, options, arguments, all);
  });
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
