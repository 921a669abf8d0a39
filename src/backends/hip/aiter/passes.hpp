#pragma once

#include "backends/gpu/runtime/modules.hpp"

// Attention through aiter's libmha_fwd.so and libmha_bwd.so. Their headers hold device code and
// cannot be included together, so the HIP compiler builds a file for each.
namespace accelbench::hip::aiter_attention {

std::unique_ptr<Kernel> plan(const ops::Attention& op, const gpu::Card& card);
std::unique_ptr<Kernel> plan(const ops::AttentionBackward& op, const gpu::Card& card);

/// Where libmha_fwd.so was loaded from.
std::string library_path();

}  // namespace accelbench::hip::aiter_attention
