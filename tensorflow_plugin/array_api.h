// How NumPy arrays pass between our Python package and the library. It may change with any release.
//
// A call's arguments are words that give each one's type, rank and sizes, and a list of their
// addresses. Each result fills 12 words: a ticket, its address, its rank and its sizes. More than
// 9 sizes stay in the ticket, and the fourth word is their address.
//
// A ticket owns its result. Each of the three C functions takes tickets and leaves zeros in their
// place, so wherever an exception stops Python, the words say what is still to be freed.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/steps/tensor.h"
#include "tensorflow_plugin/c_api.h"

extern "C" {

// Copies a result to `destination`, and frees it.
ZENTF_EXPORT void zentf_private_copy(int64_t* results, int index, void* destination);

// Gives a new PyCapsule that owns a result. The caller must hold the GIL.
ZENTF_EXPORT void* zentf_private_lend(int64_t* results, int index);

// Frees those of `count` results that have not been taken.
ZENTF_EXPORT void zentf_private_discard(int64_t* results, int count);
}

namespace zentf {

std::vector<steps::Tensor> ReadArguments(int64_t count, const int64_t* words, void* const* data);

// Throws InvalidArgument if one has too many axes for its words.
void WriteResults(std::vector<steps::Tensor>& results, int64_t* words);

}  // namespace zentf
