#include "benchmarks/train/mesh_links.hpp"

#include "ranks/group.hpp"

namespace accelbench::train {

MeshLinks::MeshLinks(Context& context, const training::Settings& settings, Findings& findings) {
  const training::Mesh& mesh = settings.mesh;
  ranks::Group& whole = context.group();
  const auto audited = [&](Communicator& inner, ranks::Group& members, bool sums_own_gradients) {
    return audits_
        .emplace_back(std::make_unique<CollectiveAudit>(inner, members, whole, sums_own_gradients,
                                                        context.device(), limits_for(settings),
                                                        order_, findings))
        .get();
  };
  const auto among = [&](int64_t colour, bool sums_own_gradients) {
    ranks::Group& members = *groups_.emplace_back(whole.split(static_cast<int>(colour)));
    own_.push_back(context.device().create_communicator(members, context.timeout()));
    return audited(*own_.back(), members, sums_own_gradients);
  };

  if (mesh.shards > 1 && mesh.replicas() > 1) {
    communicators_ = {among(whole.rank() / mesh.shards, true),
                      among(whole.rank() % mesh.shards, false)};
  } else if (mesh.ranks > 1) {
    (mesh.shards == 1 ? communicators_.replicas : communicators_.shards) =
        audited(context.communicator(), whole, true);
  }
}

}  // namespace accelbench::train
