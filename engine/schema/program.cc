#include "engine/schema/program.h"

#include "engine/base/text.h"

namespace zentf::schema {

Traits TraitsOf(const Operation& operation) {
  return std::visit([](const auto& each) { return each.traits(); }, operation);
}

std::string OpName(size_t index) { return StrCat("_Zentf", kOperationNames[index]); }

Operation BlankOperation(size_t index) {
#define ZENTF_MAKER(Name) [] { return Operation(Name()); },
  constexpr Operation (*kMakers[])() = {ZENTF_OPERATIONS(ZENTF_MAKER)};
#undef ZENTF_MAKER
  return kMakers[index]();
}

}  // namespace zentf::schema
