#pragma once

#include <string>

#include "core/error.hpp"
#include "core/fields.hpp"

namespace accelbench {

/// The name under which `params` holds the digest of the file that this parameter names.
inline std::string digest_field(const std::string& parameter) { return parameter + "_digest"; }

/// Throws Unsupported if the case was planned with another file, as when this host has its own
/// copy, or the file was replaced before a run was resumed.
inline void require_planned_file(const Fields& params, const std::string& parameter,
                                 const std::string& digest) {
  const Value* planned = params.find(digest_field(parameter));
  if (planned != nullptr && to_text(*planned) != digest)
    throw Unsupported(parameter + "=" + params.text(parameter) +
                      " is not the file that the run was planned with: its digest is " + digest +
                      ", not " + to_text(*planned));
}

}  // namespace accelbench
