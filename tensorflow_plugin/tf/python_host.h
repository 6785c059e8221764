// What only TensorFlow's Python side knows. We link no Python, and other hosts have none.
#pragma once

namespace zentf::tf {

// Whether tf.config.threading has been given the number of intra-op threads. Waiting for the GIL
// could deadlock, so Python's main thread is asked to look, and until it has the answer is no.
bool PythonSetIntraOpThreads();

}  // namespace zentf::tf
