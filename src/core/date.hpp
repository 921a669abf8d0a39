#pragma once

#include <array>
#include <ctime>
#include <string>

namespace accelbench {

enum class Zone { local, utc };

/// The present, in a short format of `strftime`.
inline std::string date_now(const char* format, Zone zone) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 64> text{};
  std::strftime(text.data(), text.size(), format,
                zone == Zone::utc ? gmtime_r(&now, &parts) : localtime_r(&now, &parts));
  return text.data();
}

}  // namespace accelbench
