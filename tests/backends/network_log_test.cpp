#include "backends/gpu/nccl/network_log.hpp"

#include <gtest/gtest.h>

namespace accelbench::gpu::nccl {
namespace {

const std::string kStart =
    "n1:7:7 [1] NCCL INFO Bootstrap: Using eth0:10.0.0.1<0>\n"
    "n1:7:9 [1] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_3:1/IB [RO]; OOB eth0:10.0.0.1<0>\n"
    "n1:7:9 [1] NCCL INFO Using network IB\n";

TEST(NetworkLog, NamesTheNicThatTrafficTook) {
  EXPECT_EQ(network_facts_in(kStart + "Channel 00/0 : 1[1] -> 8[0] [send] via NET/IB/1(4)/GDRDMA\n")
                .canonical(),
            "network=IB nic=mlx5_3");
}

TEST(NetworkLog, NamesNoNetworkThatWasNotUsed) {
  EXPECT_TRUE(network_facts_in(kStart + "Channel 00/0 : 1[1] -> 2[2] via P2P/CUMEM\n").empty());
}

TEST(NetworkLog, NamesAPlugInThatListsNoNics) {
  EXPECT_EQ(network_facts_in("Using network AWS Libfabric\n[send] via NET/AWS Libfabric/1/GDRDMA")
                .canonical(),
            "network=AWS Libfabric");
}

}  // namespace
}  // namespace accelbench::gpu::nccl
