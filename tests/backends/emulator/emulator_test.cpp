// The emulator finds planted faults, and gfx942's fp8 is what the host's checks expect.

#include <gmock/gmock.h>

#include <bit>
#include <set>

#include "backends/emulator/gpu_tiles.cuh"

namespace accelbench::gpu {
namespace {

using emulator::kE4m3Fnuz;
using emulator::kE5m2Fnuz;
using testing::HasSubstr;

constexpr int kThreads = 2 * kWarpSize;
constexpr int kLdsBytes = kThreads * sizeof(int);

class Emulator : public testing::Test {
 protected:
  std::string problem_of(void (*kernel)(int*), int blocks = 1, dim3 threads = kThreads,
                         int lds_bytes = kLdsBytes) {
    try {
      emulator::run(emulator::launch_of(kernel, blocks, threads, lds_bytes, words_.data()));
      return "";
    } catch (const DeviceError& error) {
      return error.what();
    }
  }

  std::vector<int> words_ = std::vector<int>(kThreads);
  emulator::Mapping mapping_{words_.data(), kLdsBytes};
};

int* lds() { return reinterpret_cast<int*>(dynamic_shared_memory()); }
int own() { return static_cast<int>(threadIdx.x); }

TEST_F(Emulator, AWaveIs64ThreadsWhateverTheBlocksShape) {
  const auto kernel = [](int* words) {
    const auto number = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
    words[number] = shuffle(number, kWarpSize + 40);
  };
  EXPECT_EQ(problem_of(kernel, 1, dim3(16, 8)), "");
  for (int i = 0; i < kThreads; ++i) EXPECT_EQ(words_[i], i < 64 ? 40 : 104);
}

TEST_F(Emulator, FindsAWaveInstructionUnderDivergence) {
  EXPECT_THAT(problem_of([](int*) { lane() < 32 ? shuffle(1, 0) : shuffle(2, 63); }),
              HasSubstr("diverge"));
  EXPECT_THAT(problem_of([](int*) {
                if (lane() != 5) __syncthreads();
                shuffle(1, 0);
              }),
              HasSubstr("of one wave diverge"));
  EXPECT_THAT(problem_of([](int*) { shuffle_xor(1, 32); }, 1, 32),
              HasSubstr("shuffles from a lane that is not running"));
  EXPECT_THAT(problem_of([](int*) {
                TileAccumulator sums{};
                if (lane() > 0) mma(sums, {}, {});
              }),
              HasSubstr("MFMA without all of its lanes"));
}

TEST_F(Emulator, FindsAReadOfLdsThatOnlyAnotherBlockWrote) {
  const auto kernel = [](int* words) {
    __shared__ int word;
    if (own() == 0 && atomicAdd(words, 1) == 0) word = 1;
    __syncthreads();
    if (own() == 1) words[1] = word;
  };
  EXPECT_EQ(problem_of(kernel), "");
  words_[0] = 0;
  EXPECT_THAT(problem_of(kernel, 2), HasSubstr("thread 1 reads LDS that was never written"));
}

template <int kLeftOut>
void pass_around(int* words) {
  lds()[own()] = 0;
  __syncthreads();
  lds()[own()] = own();
  if (kLeftOut != 1) __syncthreads();
  words[own()] = lds()[kThreads - 1 - own()];
  if (kLeftOut != 2) __syncthreads();
  lds()[own()] = 0;
}

TEST_F(Emulator, FindsAMissingBarrier) {
  EXPECT_EQ(problem_of(pass_around<0>), "");
  EXPECT_EQ(words_[3], kThreads - 4);
  EXPECT_THAT(problem_of(pass_around<1>), HasSubstr("needs a barrier"));
  EXPECT_THAT(problem_of(pass_around<2>), HasSubstr("needs a barrier"));
  EXPECT_THAT(problem_of([](int* words) {
                if (own() == 0) lds()[0] = 0;
                __syncthreads();
                words[own()] = lds()[0];
                if (lane() == kWarpSize - 1) lds()[0] = 1;
              }),
              HasSubstr("needs a barrier after another thread's read"));
}

TEST_F(Emulator, VariesTheOrderOfWavesAndBlocks) {
  std::set<int> last_writers;
  for (int launch = 0; launch < 64; ++launch) {
    problem_of([](int* words) { *words = static_cast<int>(2 * blockIdx.x) + own() / kWarpSize; },
               2);
    last_writers.insert(words_[0]);
  }
  EXPECT_THAT(last_writers, testing::ElementsAre(0, 1, 2, 3));
}

TEST_F(Emulator, FindsAnAccessThatIsMisalignedOrOutOfBounds) {
  EXPECT_THAT(problem_of([](int* words) { start_copy(lds(), words + 2, true); }),
              HasSubstr("not aligned"));
  EXPECT_THAT(problem_of([](int* words) { words[own() + 1] = 0; }),
              HasSubstr("thread 127 reaches outside the device's memory"));
  EXPECT_THAT(problem_of([](int*) { lds()[own() + 1] = 0; }),
              HasSubstr("thread 127 reaches past the block's LDS"));
}

TEST_F(Emulator, RefusesWhatACardCannotLaunch) {
  const auto kernel = [](int*) {};
  EXPECT_EQ(problem_of(kernel, 1, 1024, 65536), "");
  EXPECT_THAT(problem_of(kernel, 1, 1024, 65537), HasSubstr("and gfx942 has 65536"));
  EXPECT_THAT(problem_of(kernel, 1, dim3(64, 17)), HasSubstr("of 1088 threads"));
  EXPECT_THAT(problem_of(kernel, 0), HasSubstr("0 blocks"));
}

TEST_F(Emulator, BlocksMayWaitForEachOtherAndKeepTheirLds) {
  const auto kernel = [](int* words) {
    auto& arrived = *reinterpret_cast<uint64_t*>(words + 8);
    if (own() == 0) {
      lds()[0] = static_cast<int>(blockIdx.x) + 1;
      while (acquire_from_system(arrived) < gridDim.x) {
      }
      words[blockIdx.x] = lds()[0];
    }
    if (own() == kWarpSize) atomicAdd(&arrived, 1);
  };
  EXPECT_EQ(problem_of(kernel, 3), "");
  EXPECT_THAT(std::vector(&words_[0], &words_[4]), testing::ElementsAre(1, 2, 3, 0));
}

TEST(Conversions, HaveThePublishedLimitsAndDoNotSaturate) {
  using emulator::kE4m3Ocp;
  using emulator::kE5m2Ocp;
  const auto bytes = [](const emulator::Fp8Format& format, std::vector<float> values) {
    std::vector<int> made;
    for (const float value : values) made.push_back(format.nearest_to(value));
    return made;
  };
  // The largest, the least normal, the least, negative zero, and an overflow.
  EXPECT_EQ(bytes(kE4m3Fnuz, {240, 0x1p-7, -0x1p-10, -0.0, 256}),
            (std::vector{0x7F, 0x08, 0x81, 0x00, 0x80}));
  EXPECT_EQ(bytes(kE5m2Fnuz, {57344, 0x1p-15, -0x1p-17, -0.0, 65536}),
            (std::vector{0x7F, 0x04, 0x81, 0x00, 0x80}));
  EXPECT_EQ(bytes(kE4m3Ocp, {448, 0x1p-6, -0x1p-9, -0.0, 480}),
            (std::vector{0x7E, 0x08, 0x81, 0x80, 0x7F}));
  EXPECT_EQ(bytes(kE5m2Ocp, {57344, 0x1p-14, -0x1p-16, -0.0, 65536}),
            (std::vector{0x7B, 0x04, 0x81, 0x80, 0x7C}));
}

TEST(Fnuz, EveryBf16BecomesOcpsByteWithNoNegativeZero) {
  for (const auto& [dtype, pack] :
       {std::pair{DType::fp8, &pack_fp8}, std::pair{DType::fp8_e5m2, &pack_fp8_e5m2}}) {
    for (uint16_t first = 0; first < 0x4000; ++first) {
      std::array<float, 4> values{};
      for (int i = 0; i < 4; ++i) values[i] = from_bf16(static_cast<uint16_t>(first + 0x4000 * i));
      std::array<std::byte, 4> expected{};
      encode(dtype, values.data(), expected.data(), 4);
      for (int i = 0; i < 4; ++i) {
        if (expected[i] == std::byte{0x80}) expected[i] = {};
        if (std::isnan(values[i])) expected[i] = std::byte{kE4m3Fnuz.nan};
      }
      ASSERT_EQ(pack(std::bit_cast<float4>(values)), std::bit_cast<uint32_t>(expected))
          << name_of(dtype) << " of " << values[0] << " and " << values[1];
    }
  }
}

TEST(Fnuz, AGemmTimesItsFactorIsOcps) {
  const auto value_of = [](const emulator::Fp8Format& format, uint32_t byte) {
    const int one = 1 << format.mantissa_bits;
    const int exponent = static_cast<int>(byte & 0x7F) / one;
    const auto significand = static_cast<float>(byte % one + (exponent > 0 ? one : 0));
    return std::ldexp((byte & 0x80) != 0 ? -significand : significand,
                      std::max(exponent, 1) - format.bias - format.mantissa_bits);
  };
  const float factor = hip::fp8_gemm_factor({.capability = 942});
  for (const float x : {448.0F, -0.3F, 0x1p-9F}) {
    for (const float gradient : {57344.0F, 1.7F, -0x1p-16F}) {
      EXPECT_EQ(value_of(kE4m3Fnuz, Fp8(x).bits) *
                    value_of(kE5m2Fnuz, pack_fp8_e5m2({gradient, 0, 0, 0})) * factor,
                rounded_to(DType::fp8, x) * rounded_to(DType::fp8_e5m2, gradient));
    }
  }
  EXPECT_EQ(hip::fp8_gemm_factor({.capability = 950}), 1);
}

}  // namespace
}  // namespace accelbench::gpu
