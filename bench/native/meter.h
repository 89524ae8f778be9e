// What meter.cpp has seen since it was loaded or last reset.
#pragma once

#include <cstdint>

extern "C" {
uint64_t meter_peak_bytes();
uint64_t meter_calls();
void meter_reset();
}
