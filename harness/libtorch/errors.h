#pragma once

#include <c10/util/Exception.h>
#include <c10/util/Type.h>
#include <gradparity/checkpoint.h>

#include "recording/host.h"
#include "reports/text.h"

namespace gradparity::native {

/// Turns what `act` throws into HostError. `kind` is `raised` where it runs the subject's code
/// and `internal` where it runs only ours. With `bad_subject`, that is what a UsageError means, and
/// any other exception is the subject's.
auto guarded(FailureKind kind, const auto& act) {
  const auto failure = [&](const std::exception& error, const std::string& words, Site site = {}) {
    return HostError({kind == FailureKind::internal ? kind : FailureKind::raised,
                      c10::demangle(typeid(error).name()) + ": " + one_line(words, 400),
                      printable(words) + "\n", std::move(site)});
  };
  try {
    return act();
  } catch (const HostError&) {
    throw;
  } catch (const UsageError& error) {
    throw HostError({kind, error.what()});
  } catch (const CheckpointError& error) {
    throw failure(error, error.what(), {error.site.file, error.site.line});
  } catch (const c10::Error& error) {
    throw failure(error, error.what_without_backtrace());
  } catch (const std::exception& error) {
    throw failure(error, error.what());
  }
}

}  // namespace gradparity::native
