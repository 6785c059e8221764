// A module as bytes. They live only as long as a process's optimised graph and are never stored,
// but they do travel between the processes of a cluster.
#pragma once

#include <string>
#include <string_view>

#include "engine/schema/module.h"

namespace zentf::schema {

// A line for each struct and each enum, with its members in the order of their encoding.
const std::string& Description();

// What every encoded module starts with: the plugin's version, and a hash of Description().
const std::string& Header();

std::string Encode(const Module& module);

// Throws InvalidArgument if the bytes come from another build, or do not give a sound module.
Module Decode(std::string_view bytes);

// Equal for programs that compute the same, whatever their nodes are called.
std::string Fingerprint(Program program);

}  // namespace zentf::schema
