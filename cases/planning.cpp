#include "cases/planning.h"

#include "cases/deepspeed.h"
#include "cases/known.h"
#include "cases/subject.h"

namespace gradparity {
namespace {

Request request_for(const KnownFailure& known, const Axes& axes, Options options) {
  if (known.device != Device::cpu) options.device = known.device;
  return {"case:" + known.name, modes_of(known, axes), options};
}

}  // namespace

std::vector<Request> requests_for(const std::string& subject, const Axes& axes,
                                  const Options& options) {
  const SubjectName parsed = parse_subject(subject);
  if (parsed.source == Source::known) {
    if (parsed.place != "all") return {request_for(known_failure(parsed.place), axes, options)};
    std::vector<Request> all;
    for (const KnownFailure& known : known_failures())
      all.push_back(request_for(known, axes, options));
    return all;
  }
  return {{subject, expand(with_deepspeed_defaults(axes, options.deepspeed_json)), options}};
}

}  // namespace gradparity
