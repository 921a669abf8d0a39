#pragma once

#include <array>
#include <ctime>
#include <string>

namespace accelbench {

enum class Zone { local, utc };

/// How records and run.json write a time.
constexpr const char* kTimeFormat = "%FT%TZ";

/// In a short format of `strftime`.
inline std::string date_of(std::time_t time, const char* format, Zone zone) {
  std::tm parts{};
  std::array<char, 64> text{};
  std::strftime(text.data(), text.size(), format,
                zone == Zone::utc ? gmtime_r(&time, &parts) : localtime_r(&time, &parts));
  return text.data();
}

inline std::string date_now(const char* format, Zone zone) {
  return date_of(std::time(nullptr), format, zone);
}

/// Of a time such as 2026-04-11T03:00:00Z or 2026-04-11T05:00:00+02:00. Other text gives 0.
inline std::time_t seconds_since_1970(const std::string& time) {
  std::tm parts{};
  if (strptime(time.c_str(), "%Y-%m-%dT%T%z", &parts) == nullptr) return 0;
  const long offset = parts.tm_gmtoff;
  return timegm(&parts) - offset;
}

}  // namespace accelbench
