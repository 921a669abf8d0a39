#include "training/stage.hpp"

namespace accelbench::training {

void Traffic::add(const Traffic& other, double times) {
  for (const auto part :
       {&Traffic::all_gather, &Traffic::reduce_scatter, &Traffic::all_reduce, &Traffic::sent})
    this->*part += times * other.*part;
}

Stage::Pending Stage::start(Among among, double bytes_round_ring, std::vector<Tensor> tensors,
                            const Collective& collective) {
  const bool of_shards = among == Among::shards;
  const auto members = static_cast<double>(of_shards ? mesh_.shards : mesh_.replicas());
  traffic.sent += bytes_round_ring * (members - 1) / members;
  const int ticket = tickets_++;
  schedule.add_action(
      [=, links = links_](Stream& compute, const Arguments& places) {
        Communicator& group =
            of_shards ? *links->communicators().shards : *links->communicators().replicas;
        links->start(compute, ticket, [&](Stream& stream) { collective(group, stream, places); });
      },
      tensors);
  return {ticket, std::move(tensors)};
}

Stage::Pending Stage::all_gather(const Tensor& whole, const Tensor& own) {
  const auto bytes = static_cast<double>(whole.bytes());
  traffic.all_gather += bytes;
  return start(Among::shards, bytes, {whole, own},
               [own](Communicator& group, Stream& stream, const Arguments& at) {
                 group.all_gather(stream, at[0], at[1], own.bytes());
               });
}

Stage::Pending Stage::reduce_scatter(const Tensor& own, const Tensor& whole) {
  const auto bytes = static_cast<double>(whole.bytes());
  traffic.reduce_scatter += bytes;
  return start(Among::shards, bytes, {own, whole},
               [own](Communicator& group, Stream& stream, const Arguments& at) {
                 group.reduce_scatter(stream, at[0], at[1], own.elements(), own.dtype,
                                      Reduction::sum);
               });
}

Stage::Pending Stage::all_reduce(const Tensor& tensor, Among among, Reduction reduction) {
  const auto bytes = static_cast<double>(tensor.bytes());
  traffic.all_reduce += bytes;
  return start(among, 2 * bytes, {tensor},
               [=](Communicator& group, Stream& stream, const Arguments& at) {
                 group.all_reduce(stream, at[0], at[0], tensor.elements(), tensor.dtype, reduction);
               });
}

void Stage::await(const Pending& pending) {
  schedule.add_action(
      [links = links_, ticket = pending.ticket](Stream& compute, const Arguments& /*places*/) {
        links->await(compute, ticket);
      },
      pending.tensors);
}

}  // namespace accelbench::training
