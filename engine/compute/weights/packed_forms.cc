#include "engine/compute/weights/packed_forms.h"

namespace zentf::compute {

const PackedForms::Matrices* PackedForms::Find(const Key& key) const {
  for (const Form* form = newest_.load(); form != nullptr; form = form->older) {
    if (form->key == key) return &form->matrices;
  }
  return nullptr;
}

const PackedForms::Matrices& PackedForms::Get(const Context& context, const Key& key,
                                              FunctionRef<Matrices()> make) {
  if (const Matrices* found = Find(key)) return *found;
  const std::scoped_lock lock(making_);
  if (const Matrices* found = Find(key)) return *found;
  Matrices made = store_ != nullptr ? store_->Get(context, key, make) : make();
  forms_.push_back(std::make_unique<Form>(Form{key, std::move(made), newest_.load()}));
  newest_ = forms_.back().get();
  return forms_.back()->matrices;
}

}  // namespace zentf::compute
