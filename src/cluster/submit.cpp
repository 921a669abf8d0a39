#include "cluster/submit.hpp"

#include <algorithm>

#include "analysis/expectations.hpp"
#include "cluster/staged_suite.hpp"
#include "core/text.hpp"
#include "device/loader.hpp"
#include "harness/injection.hpp"
#include "harness/selection.hpp"

namespace accelbench::cluster {

void Submission::validate() const {
  if (run.resume && !run.out)
    throw UsageError("--resume needs --out, the folder of the run to finish");
  Words backends = backend_names();
  backends.insert(backends.begin(), "auto");
  if (run.backend && std::ranges::count(backends, *run.backend) == 0)
    throw UsageError("--backend: " + unknown_word("back end", *run.backend, backends));
  const Selection checked(run.arguments, run.settings);
  staged_suite_in(run.arguments);
  Injection::parse(run.injection);
  analysis::Expectations::load(run.profile);
}

}  // namespace accelbench::cluster
