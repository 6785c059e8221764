// Prints the graph pass's time at two sizes. A pass that is linear takes about ten times as long
// on the larger. Arguments choose some kinds of graph.
#include <algorithm>
#include <cstdio>
#include <ctime>

#include "tests/cpp/graph_maker.h"

namespace {

// Of CPU time, and the least of three runs.
double Milliseconds(const zentf::test::GraphKind& kind, int nodes) {
  zentf::test::GraphMaker maker;
  kind.grow(maker, nodes);
  double least = 1e9;
  for (int run = 0; run < 3; ++run) {
    const std::clock_t start = std::clock();
    zentf::pass::Optimize(maker.Request());
    least = std::min(least, 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least;
}

}  // namespace

int main(int argc, char** argv) {
  std::printf("%-16s %12s %12s %6s\n", "graph", "2,000 nodes", "20,000 nodes", "ratio");
  for (const zentf::test::GraphKind& kind : zentf::test::LargeGraphKinds()) {
    if (argc > 1 && std::count(argv, argv + argc, std::string_view(kind.name)) == 0) continue;
    const double small = Milliseconds(kind, 2'000), large = Milliseconds(kind, 20'000);
    std::printf("%-16s %9.1f ms %9.1f ms %6.1f\n", kind.name, small, large, large / small);
    std::fflush(stdout);
  }
}
