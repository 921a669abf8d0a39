#include "benchmarks/transfer/endpoint.hpp"

#include <fmt/format.h>

#include <cstring>
#include <map>

#include "bench/memory_check.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "device/digester.hpp"
#include "host/cache.hpp"
#include "os/threads.hpp"

namespace accelbench::transfer {
namespace {

class DeviceEndpoint final : public Endpoint {
 public:
  DeviceEndpoint(Device& device, int64_t bytes)
      : device_(device),
        bytes_(bytes),
        buffer_(device.allocate(bytes)),
        stream_(device.create_stream()) {}

  View device_view() const override { return {buffer_.get()}; }

  void fill(const Synthetic& pattern) override {
    const auto kernel = device_.prepare(ops::Synthesize{DType::byte, bytes_, pattern});
    kernel->launch(*stream_, {device_view()});
    stream_->synchronize();
  }

  void poison() override {
    stream_->fill(device_view(), kPoisonByte, bytes_);
    stream_->synchronize();
  }

  void flip_random_bit(int64_t offset, int64_t bytes, uint64_t draw) override {
    accelbench::flip_random_bit(*stream_, device_view().at(offset), bytes, draw);
  }

  /// The bytes come to the host only if their digest is not one that this pattern has had before.
  void compare(const Synthetic& pattern, int64_t offset, int64_t bytes, const std::string& what,
               Check& check) override {
    if (!digester_) {
      digester_.emplace(device_, ops::Digest{bytes});
      readback_.emplace(device_, *stream_, bytes);
    }
    const uint32_t digest = digester_->of(*stream_, device_view().at(offset)).front();
    const auto [verified, is_first] = digests_.try_emplace(pattern.key, digest);
    if (!is_first && verified->second == digest) return;
    readback_->visit(device_view().at(offset), bytes,
                     [&](int64_t at, const std::byte* data, int64_t count) {
                       compare_with_pattern(pattern, at, data, count, what, check);
                     });
    if (is_first) return;
    check.error = 1;
    check.fail(what + ": the device gave two digests for the same bytes");
  }

  std::string name() const override {
    return fmt::format("device {} memory", device_.info().index);
  }

 private:
  Device& device_;
  int64_t bytes_;
  std::unique_ptr<Buffer> buffer_;
  std::unique_ptr<Stream> stream_;
  std::optional<Readback> readback_;
  std::optional<Digester> digester_;
  /// By the pattern's key.
  std::map<uint64_t, uint32_t> digests_;
};

class HostEndpoint final : public Endpoint {
 public:
  HostEndpoint(Device& near, int64_t bytes, HostMemoryKind kind)
      : locality_(locality_of(near)),
        memory_(bytes, kind.pinned ? PageSize::huge : PageSize::ordinary, kind.placement,
                locality_) {
    if (kind.pinned && !why_unpinned(near).empty()) throw Unsupported(why_unpinned(near));
    // The first write places the pages. The threads that make it inherit this one's binding.
    ThreadTeam(1).run([&](int /*member*/) {
      host::Topology::of_this_host().bind_this_thread(locality_);
      poison();
    });
    if (kind.pinned) pin_ = near.pin(memory_.data(), bytes);
  }

  std::byte* host_address() const override { return memory_.data(); }

  void fill(const Synthetic& pattern) override {
    for_stretches(memory_.bytes(), [&](int64_t first, int64_t count) {
      pattern.write_bytes(first, memory_.data() + first, count);
    });
  }

  void poison() override {
    for_stretches(memory_.bytes(), [&](int64_t first, int64_t count) {
      std::memset(memory_.data() + first, kPoisonByte, count);
    });
  }

  void flip_random_bit(int64_t offset, int64_t bytes, uint64_t draw) override {
    memory_.data()[offset + draw / 8 % bytes] ^= std::byte{1} << draw % 8;
  }

  void compare(const Synthetic& pattern, int64_t offset, int64_t bytes, const std::string& what,
               Check& check) override {
    compare_with_pattern(pattern, 0, memory_.data() + offset, bytes, what, check);
    // Otherwise the next copy to this slot takes about 0.8 ms longer.
    for_stretches(bytes, [&](int64_t first, int64_t count) {
      host::flush_from_caches(memory_.data() + offset + first, count);
    });
  }

  std::string name() const override { return pin_ ? "pinned host memory" : "pageable host memory"; }

  Fields placement() const override {
    std::vector<std::string> shares;
    for (const auto& [node, share] :
         host::Topology::of_this_host().locate_pages(memory_.data(), memory_.bytes())) {
      shares.push_back(fmt::format("{}:{:.0f}%", node, 100 * share));
    }
    return {{"numa_near_device", fmt::format("{}", fmt::join(locality_.nodes, ","))},
            {"numa_pages", shares.empty() ? "unknown" : join(shares, ",")}};
  }

 private:
  host::Locality locality_;
  host::PlacedMemory memory_;
  std::unique_ptr<Pin> pin_;
};

}  // namespace

std::string why_unpinned(const Device& device) {
  const Value* reason = device.info().details.find("no_pinned_memory");
  return reason != nullptr ? to_text(*reason) : "";
}

host::Locality locality_of(const Device& device) {
  const host::Topology& topology = host::Topology::of_this_host();
  const DeviceInfo& info = device.info();
  return info.is_host ? topology.near_node(info.index) : topology.near_pci_device(info.pci_address);
}

std::unique_ptr<Endpoint> Endpoint::on_device(Device& device, int64_t bytes) {
  return std::make_unique<DeviceEndpoint>(device, bytes);
}

std::unique_ptr<Endpoint> Endpoint::on_host(Device& near, int64_t bytes, HostMemoryKind kind) {
  return std::make_unique<HostEndpoint>(near, bytes, kind);
}

}  // namespace accelbench::transfer
