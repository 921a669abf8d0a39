#pragma once

#include "backends/pjrt/client.hpp"
#include "graph/executable.hpp"

// What runs on a PjrtStream. These throw Unsupported, with the reason.
namespace accelbench::pjrt {

std::unique_ptr<Kernel> kernel_for(const Target& target, const ops::Op& op);

/// Makes one program of each stage, or of each run of its nodes between collectives.
std::unique_ptr<graph::Executable> compile_whole(Device& device, const Target& target,
                                                 const graph::Graph& graph,
                                                 graph::CollectiveStream* collectives);

/// Collective.
std::unique_ptr<Communicator> communicator_for(const Target& target, Exchange& ranks);

}  // namespace accelbench::pjrt
