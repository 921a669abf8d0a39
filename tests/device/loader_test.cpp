#include "device/loader.hpp"

#include <map>
#include <optional>

#include "support/messages.hpp"
#include "support/scratch_folder.hpp"

namespace accelbench {
namespace {

/// An empty host, with none of the caller's variables.
class PjrtSearch : public testing::Test {
 protected:
  PjrtSearch() {
    for (const char* name : {kPjrtPluginVariable, "TPU_LIBRARY_PATH", "LD_LIBRARY_PATH",
                             "VIRTUAL_ENV", "CONDA_PREFIX", "HOME", "PATH"}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      unsetenv(name);
    }
  }
  ~PjrtSearch() override {
    for (const auto& [name, value] : saved_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void add_card(const std::string& address, const char* vendor, const char* model) const {
    root_.write("sys/bus/pci/devices/" + address + "/vendor", vendor);
    root_.write("sys/bus/pci/devices/" + address + "/device", model);
  }
  std::string add_file(const std::string& name) const {
    root_.write(name, "");
    return root_.path() + "/" + name;
  }
  std::string found() const { return find_pjrt_plugin(root_.path()); }
  std::string refusal() const {
    return message_of<Unsupported>([&] { found(); });
  }

  ScratchFolder root_;
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(PjrtSearch, LeavesAnInstalledLibtpuAloneWithoutATpu) {
  add_file("usr/lib/libtpu.so");
  add_card("0000:00:04.0", "0x1ae0\n", "0x0042\n");  // Google's network card
  add_card("0000:00:05.0", "0x10de\n", "0x0076\n");
  EXPECT_FALSE(has_tpu(root_.path()));
  EXPECT_THAT(refusal(), HasSubstr("has no TPU"));
}

TEST_F(PjrtSearch, KnowsBothKindsOfTpu8) {
  for (const char* model : {"0x007c\n", "0x0083\n"}) {
    add_card("0000:00:05.0", "0x1ae0\n", model);
    EXPECT_TRUE(has_tpu(root_.path())) << model;
  }
}

TEST_F(PjrtSearch, PrefersWhatIsNamedThenTheActiveEnvironment) {
  add_card("0000:00:05.0", "0x1ae0\n", "0x0076\n");
  EXPECT_THAT(refusal(), HasSubstr("pip install libtpu"));

  std::string best = add_file("usr/local/lib/python3.12/dist-packages/libtpu/libtpu.so");
  EXPECT_EQ(found(), best);
  best = add_file("venv/lib/python3.11/site-packages/libtpu/libtpu.so");
  setenv("PATH", (root_.path() + "/venv/bin").c_str(), 1);
  EXPECT_EQ(found(), best);
  for (const char* variable : {"TPU_LIBRARY_PATH", kPjrtPluginVariable}) {
    best = add_file(variable);
    setenv(variable, best.c_str(), 1);
    EXPECT_EQ(found(), best);
  }
  setenv(kPjrtPluginVariable, "/absent.so", 1);
  EXPECT_THAT(refusal(), HasSubstr("/absent.so, which is not a file"));
}

}  // namespace
}  // namespace accelbench
