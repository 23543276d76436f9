// Geometries for what the tuned tables do not cover: options, losses, and layouts that have no
// whole packs. Such kernels are limited by instructions, not by bandwidth, and every thread pays a
// fixed cost for each row. So a thread takes as many elements of a row as its registers hold.
#pragma once

#include <optional>

#include "cuda/fitting.hpp"

namespace softlight::cuda {

/// Whether rows that have no whole packs are best staged.
bool suits_staged_rows(const Fitting& fitting);

Geometry staged_rows_geometry(const Fitting& fitting);

/// A thread takes up to `elements` of a row, where it has packs.
Geometry direct_rows_geometry(const Fitting& fitting, int elements);

/// These three are for rows that lie side by side. The first gives nothing unless staging pays.
std::optional<Geometry> staged_columns_geometry(const Fitting& fitting);
Geometry direct_columns_geometry(const Fitting& fitting);
Geometry split_columns_geometry(const Fitting& fitting);

}  // namespace softlight::cuda
