// Turns a C++ pool's exceptions into the return values of peer.h. Include it once per peer.
#pragma once

#include <exception>
#include <string>

#include "peer.h"

static thread_local std::string last_error;

// Costs nothing until something is thrown.
template <typename Work>
static bool succeeds(Work work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    last_error = error.what();
    return false;
  }
}

const char* peer_error() { return last_error.c_str(); }
