#pragma once

#include <map>

#include "tensorflow_plugin/pass/regions.h"

namespace zentf::pass {

// Gives each input of a region the survey's type, as far as that is trusted, in the region's own
// symbols. What the survey knew of how the sizes relate then still holds for shape arithmetic that
// was begun in another region.
class Importer {
 public:
  Importer(const lowering::Facts& facts, Survey& survey, const Region& region,
           lowering::Trust trust, ir::Builder& builder);

  ir::Value Import(graphdef::Port port, ir::Origin origin);

 private:
  ir::Type TypeOf(graphdef::Port port);
  ir::Value Input(graphdef::Port port);
  void NameSymbols(graphdef::Port port);
  ir::Dim Rename(const ir::Dim& dim);

  const lowering::Facts& facts_;
  Survey& survey_;
  const lowering::Trust trust_;
  ir::Builder& builder_;
  std::map<graphdef::Port, ir::Value> inputs_;
  std::map<ir::Dim, ir::Dim> renamed_;
};

}  // namespace zentf::pass
