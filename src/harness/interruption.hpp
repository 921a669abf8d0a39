#pragma once

namespace accelbench {

/// Thrown out of any wait once SIGINT, SIGTERM or SIGHUP has arrived.
struct Interrupted {};

/// Turns those signals into Interrupted, and failed writes into errors rather than signals.
void catch_signals();
void throw_if_interrupted();
/// Sleeps for at least this long, and a moment even for 0. Throws Interrupted.
void nap(double seconds);

}  // namespace accelbench
