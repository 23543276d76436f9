// Every family. Each is declared in the family.cpp of its folder.
#pragma once

#include "core/family.hpp"

namespace softlight {

extern const Family dense_family;
extern const Family dropout_mask_family;
extern const Family loss_family;
extern const Family segments_family;
extern const Family divergence_family;
extern const Family sample_family;
extern const Family truncated_family;
extern const Family topk_family;

inline constexpr std::array families{&dense_family,     &dropout_mask_family, &loss_family,
                                     &segments_family,  &divergence_family,   &sample_family,
                                     &truncated_family, &topk_family};

inline const Family& family_named(std::string_view name) {
  const auto* found = std::ranges::find(families, name, &Family::name);
  if (found == families.end()) refuse("family", "is " + std::string(name) + "; there is none");
  return **found;
}

}  // namespace softlight
