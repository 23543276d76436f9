// The planner's measured numbers. Written by tools/tune on an NVIDIA H100 80GB HBM3.
// After each stand the shares of a copy's speed that it reached on the tuner's workloads.
// A geometry lists: schedule, members, threads, cluster, kept, across, vector, repeats,
// tile_packs, split_blocks.
#include "cuda/tuning.hpp"

namespace softlight::cuda {

using enum Schedule;

// clang-format off
constinit const Tuning tuned = {.classes = {{
{{{
  .resident = {{
    {resident,    1,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 0 bf16 forward: 0.99 to 1.00
    {resident,    2,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 1 bf16 forward: 0.99 to 1.00
    {resident,    2,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 2 bf16 forward: 0.97 to 0.99
    {resident,    2,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 3 bf16 forward: 0.97 to 0.97
    {resident,    4,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 4 bf16 forward: 0.99 to 1.00
    {resident,    8,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 5 bf16 forward: 0.98 to 0.99
    {resident,   16,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 6 bf16 forward: 0.99 to 0.99
    {resident,   32,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 7 bf16 forward: 0.99 to 0.99
    {resident,   64,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 8 bf16 forward: 0.99 to 0.99
    {resident,   64,  128,    1,    0,    1,    1,    1,    0,    0},  // resident 9 bf16 forward: 0.99 to 0.99
    {resident,  256,  128,    1,    0,    1,    1,    1,    0,    0},  // resident 10 bf16 forward: 0.99 to 0.99
    {resident,  256,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 11 bf16 forward: 0.99 to 0.99
    {resident,  128,  128,    4,    0,    1,    1,    1,    0,    0},  // resident 12 bf16 forward: 0.99 to 0.99
    {resident,  128,  128,    8,    0,    1,    1,    1,    0,    0},  // resident 13 bf16 forward: 0.98 to 0.99
    {resident,  256,  128,    8,    0,    1,    1,    1,    0,    0},  // resident 14 bf16 forward: 0.98 to 0.99
    {resident,  256,  128,   16,    0,    1,    1,    1,    0,    0},  // resident 15 bf16 forward: 0.98 to 0.99
    {resident,  256,  128,   16,    0,    1,    1,    1,    0,    0},  // resident 16 bf16 forward: 0.98 to 0.98
  }},
  .staged = {{
    {staged,    1,  128,    1,   32,    1,    1,   32,    0,    0},  // staged 0 bf16 forward: 0.64 to 0.99
    {staged,    1,  128,    1,   32,    1,    1,   16,    0,    0},  // staged 1 bf16 forward: 0.89 to 0.99
    {staged,    1,  128,    1,   32,    1,    1,    8,    0,    0},  // staged 2 bf16 forward: 0.98 to 0.99
    {staged,    1,  128,    1,   32,    1,    1,    4,    0,    0},  // staged 3 bf16 forward: 0.99 to 0.99
    {staged,    1,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 4 bf16 forward: 0.99 to 0.99
    {staged,    2,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 5 bf16 forward: 0.98 to 0.99
    {staged,    2,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 6 bf16 forward: 0.98 to 0.99
    {staged,    8,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 7 bf16 forward: 0.96 to 0.98
    {staged,    8,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 8 bf16 forward: 0.97 to 0.99
    {staged,   16,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 9 bf16 forward: 0.97 to 0.98
    {staged,   32,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 10 bf16 forward: 0.97 to 0.97
    {staged,   64,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 11 bf16 forward: 0.96 to 0.97
    {staged,  128,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 12 bf16 forward: 0.96 to 0.97
    {staged,  256,  128,    1,    0,    1,    1,    1,    0,    0},  // staged 13 bf16 forward: 0.96 to 0.96
    {staged,  256,  128,    1,    0,    1,    1,    1,    0,    0},  // staged 14 bf16 forward: 0.95 to 0.95
    {staged,  256,  128,    2,    0,    1,    1,    1,    0,    0},  // staged 15 bf16 forward: 0.94 to 0.95
    {staged,  256,  128,    4,    0,    1,    1,    1,    0,    0},  // staged 16 bf16 forward: 0.93 to 0.94
    {staged,  256,  128,    8,    0,    1,    1,    1,    0,    0},  // staged 17 bf16 forward: 0.92 to 0.93
    {staged,  256,  128,   16,    0,    1,    1,    1,    0,    0},  // staged 18 bf16 forward: 0.89 to 0.89
  }},
  .columns = {{
    {columns,    1,  128,    1,   32,    1,    4,    1,    0,    0},  // columns 0 bf16 forward
    {columns,    1,  128,    1,   32,   16,    8,    1,    0,    0},  // columns 1 bf16 forward: 0.90 to 0.99
    {columns,    1,  128,    1,   32,   16,    8,    1,    0,    0},  // columns 2 bf16 forward: 0.97 to 0.99
    {columns,    1,  128,    1,    0,    8,    8,    1,    0,    0},  // columns 3 bf16 forward: 0.98 to 0.99
    {columns,    2,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 4 bf16 forward: 0.98 to 0.99
    {columns,    2,  128,    1,    0,    8,    8,    1,    0,    0},  // columns 5 bf16 forward: 0.97 to 0.99
    {columns,    8,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 6 bf16 forward: 0.98 to 0.99
    {columns,   16,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 7 bf16 forward: 0.97 to 0.99
    {columns,   16,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 8 bf16 forward: 0.97 to 0.98
    {columns,   16,  128,    2,    0,    8,    8,    1,    0,    0},  // columns 9 bf16 forward: 0.97 to 0.97
    {columns,   16,  128,    4,    0,    8,    8,    1,    0,    0},  // columns 10 bf16 forward: 0.96 to 0.96
    {columns,   32,  128,    4,    0,    8,    8,    1,    0,    0},  // columns 11 bf16 forward: 0.96 to 0.96
    {columns,   32,  128,    8,    0,    8,    8,    1,    0,    0},  // columns 12 bf16 forward: 0.94 to 0.95
    {columns,   32,  128,   16,    0,    8,    8,    1,    0,    0},  // columns 13 bf16 forward: 0.88 to 0.88
    {columns,   64,  128,   16,    0,    4,    8,    1,    0,    0},  // columns 14 bf16 forward: 0.79 to 0.85
  }},
    .split_rows = {resident,  256,  128,    1,    0,    1,    8,    1,    8,    4},  // split rows bf16 forward: 0.62 to 0.64
    .split_columns = {columns,   64,  128,    1,    0,    8,    8,    1,    8,    2},  // split columns bf16 forward: 0.54 to 0.62
    .summary = {resident,  128,  128,    1,    0,    1,    8,    1,    8,   96},  // summary bf16 forward: 0.85 to 0.93
    .finish = {resident,   64,  128,    1,   32,    1,    8,    1,    4,    1},  // finish bf16 forward: 0.98 to 0.98
    .staged_up_to = 256,  // staged limit bf16 forward: 0.96 to 0.99
    .option_elements = 32,  // options bf16 forward
},
{
  .resident = {{
    {resident,    1,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 0 bf16 back: 1.02 to 1.02
    {resident,    2,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 1 bf16 back: 1.02 to 1.02
    {resident,    2,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 2 bf16 back: 1.02 to 1.02
    {resident,    4,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 3 bf16 back: 1.02 to 1.02
    {resident,   16,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 4 bf16 back: 1.02 to 1.02
    {resident,   16,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 5 bf16 back: 1.02 to 1.02
    {resident,   64,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 6 bf16 back: 1.02 to 1.02
    {resident,   64,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 7 bf16 back: 1.02 to 1.02
    {resident,   64,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 8 bf16 back: 1.02 to 1.02
    {resident,  128,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 9 bf16 back: 1.02 to 1.02
    {resident,  256,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 10 bf16 back: 1.02 to 1.02
    {resident,  128,  128,    4,   32,    1,    1,    1,    0,    0},  // resident 11 bf16 back: 1.02 to 1.02
    {resident,  128,  128,    8,   32,    1,    1,    1,    0,    0},  // resident 12 bf16 back: 1.02 to 1.02
    {resident,  128,  128,   16,    0,    1,    1,    1,    0,    0},  // resident 13 bf16 back: 1.02 to 1.02
    {resident,  128,  128,   16,    2,    1,    1,    1,    0,    0},  // resident 14 bf16 back: 1.01 to 1.02
    {resident,  256,  128,   16,    0,    1,    1,    1,    0,    0},  // resident 15 bf16 back: 1.01 to 1.02
    {resident,  256,  128,   16,    2,    1,    1,    1,    0,    0},  // resident 16 bf16 back: 1.00 to 1.01
  }},
  .staged = {{
    {staged,    1,  128,    1,   32,    1,    1,   16,    0,    0},  // staged 0 bf16 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    8,    0,    0},  // staged 1 bf16 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    4,    0,    0},  // staged 2 bf16 back: 1.01 to 1.02
    {staged,    1,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 3 bf16 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 4 bf16 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 5 bf16 back: 1.01 to 1.01
    {staged,    2,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 6 bf16 back: 1.01 to 1.01
    {staged,   16,  128,    1,   32,    1,    1,    4,    0,    0},  // staged 7 bf16 back: 0.99 to 1.00
    {staged,   16,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 8 bf16 back: 0.99 to 0.99
    {staged,   16,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 9 bf16 back: 0.99 to 0.99
    {staged,   32,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 10 bf16 back: 0.98 to 0.98
    {staged,   64,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 11 bf16 back: 0.98 to 0.98
    {staged,  128,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 12 bf16 back: 0.98 to 0.98
    {staged,  256,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 13 bf16 back: 0.97 to 0.98
    {staged,  256,  128,    1,    0,    1,    1,    1,    0,    0},  // staged 14 bf16 back: 0.96 to 0.97
    {staged,  512,  128,    2,    0,    1,    1,    1,    0,    0},  // staged 15 bf16 back: 0.96 to 0.96
    {staged,  256,  128,    8,    0,    1,    1,    1,    0,    0},  // staged 16 bf16 back: 0.96 to 0.96
    {staged,  512,  128,    8,    0,    1,    1,    1,    0,    0},  // staged 17 bf16 back: 0.95 to 0.95
    {staged,  512,  128,   16,    0,    1,    1,    1,    0,    0},  // staged 18 bf16 back: 0.91 to 0.93
  }},
  .columns = {{
    {columns,    1,  128,    1,   32,    1,    4,    1,    0,    0},  // columns 0 bf16 back
    {columns,    1,  128,    1,   32,   16,    8,    1,    0,    0},  // columns 1 bf16 back: 1.01 to 1.02
    {columns,    1,  128,    1,   32,    1,    4,    1,    0,    0},  // columns 2 bf16 back: 1.01 to 1.02
    {columns,    1,  128,    1,   32,    1,    4,    1,    0,    0},  // columns 3 bf16 back: 1.01 to 1.01
    {columns,    4,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 4 bf16 back: 1.01 to 1.02
    {columns,    8,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 5 bf16 back: 1.01 to 1.01
    {columns,   16,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 6 bf16 back: 1.01 to 1.01
    {columns,   32,  128,    1,    0,   16,    8,    1,    0,    0},  // columns 7 bf16 back: 1.01 to 1.01
    {columns,   16,  128,    4,    0,   16,    8,    1,    0,    0},  // columns 8 bf16 back: 1.01 to 1.01
    {columns,   16,  128,    8,    0,   16,    8,    1,    0,    0},  // columns 9 bf16 back: 1.01 to 1.01
    {columns,   32,  128,    8,    0,    8,    8,    1,    0,    0},  // columns 10 bf16 back: 1.00 to 1.01
    {columns,   32,  128,   16,    0,    8,    8,    1,    0,    0},  // columns 11 bf16 back: 1.00 to 1.01
    {columns,   32,  128,   16,    0,    8,    8,    1,    0,    0},  // columns 12 bf16 back: 0.96 to 1.00
    {columns,   32,  128,   16,    0,    8,    8,    1,    0,    0},  // columns 13 bf16 back: 0.89 to 0.99
    {columns,   64,  128,   16,    0,    4,    8,    1,    0,    0},  // columns 14 bf16 back: 0.72 to 0.91
  }},
    .split_rows = {resident,  256,  128,    1,   32,    1,    8,    1,    2,    4},  // split rows bf16 back: 0.59 to 0.61
    .split_columns = {columns,   32,  128,    1,   32,    8,    8,    1,    4,    4},  // split columns bf16 back: 0.57 to 0.59
    .summary = {resident,  128,  128,    1,    0,    1,    8,    1,    4,   96},  // summary bf16 back: 0.92 to 0.99
    .finish = {resident,   64,  128,    1,   32,    1,    8,    1,    2,    1},  // finish bf16 back: 1.01 to 1.01
    .staged_up_to = 512,  // staged limit bf16 back: 0.99 to 1.02
    .option_elements = 32,  // options bf16 back
}}},
{{{
  .resident = {{
    {resident,    1,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 0 f32 forward: 0.99 to 0.99
    {resident,    2,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 1 f32 forward: 0.99 to 1.00
    {resident,    4,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 2 f32 forward: 0.99 to 0.99
    {resident,    4,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 3 f32 forward: 0.99 to 0.99
    {resident,    8,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 4 f32 forward: 0.99 to 0.99
    {resident,   16,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 5 f32 forward: 0.99 to 0.99
    {resident,   16,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 6 f32 forward: 0.99 to 0.99
    {resident,   32,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 7 f32 forward: 0.99 to 0.99
    {resident,   64,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 8 f32 forward: 0.99 to 0.99
    {resident,  128,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 9 f32 forward: 0.99 to 0.99
    {resident,  128,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 10 f32 forward: 0.99 to 0.99
    {resident,  256,  128,    2,   32,    1,    1,    1,    0,    0},  // resident 11 f32 forward: 0.99 to 0.99
    {resident,  256,  128,    4,   32,    1,    1,    1,    0,    0},  // resident 12 f32 forward: 0.99 to 0.99
    {resident,  128,  128,    8,   32,    1,    1,    1,    0,    0},  // resident 13 f32 forward: 0.99 to 0.99
    {resident,  128,  128,   16,   32,    1,    1,    1,    0,    0},  // resident 14 f32 forward: 0.99 to 1.00
    {resident,  128,  128,   16,   32,    1,    1,    1,    0,    0},  // resident 15 f32 forward: 0.98 to 0.99
    {resident,  256,  128,   16,   32,    1,    1,    1,    0,    0},  // resident 16 f32 forward: 0.98 to 0.99
  }},
  .staged = {{
    {staged,    1,  128,    1,   32,    1,    1,   16,    0,    0},  // staged 0 f32 forward: 0.99 to 0.99
    {staged,    1,  128,    1,   32,    1,    1,    8,    0,    0},  // staged 1 f32 forward: 0.99 to 0.99
    {staged,    1,  128,    1,   32,    1,    1,    8,    0,    0},  // staged 2 f32 forward: 0.99 to 0.99
    {staged,    1,  128,    1,   32,    1,    1,    4,    0,    0},  // staged 3 f32 forward: 0.99 to 0.99
    {staged,    2,  128,    1,   32,    1,    1,    4,    0,    0},  // staged 4 f32 forward: 0.99 to 0.99
    {staged,    4,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 5 f32 forward: 0.99 to 0.99
    {staged,    2,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 6 f32 forward: 0.99 to 0.99
    {staged,    4,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 7 f32 forward: 0.99 to 0.99
    {staged,   32,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 8 f32 forward: 0.99 to 0.99
    {staged,   16,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 9 f32 forward: 0.99 to 0.99
    {staged,   32,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 10 f32 forward: 0.98 to 0.98
    {staged,   64,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 11 f32 forward: 0.97 to 0.98
    {staged,  128,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 12 f32 forward: 0.97 to 0.97
    {staged,  128,  128,    2,    0,    1,    1,    1,    0,    0},  // staged 13 f32 forward: 0.97 to 0.97
    {staged,  128,  128,    4,    0,    1,    1,    1,    0,    0},  // staged 14 f32 forward: 0.97 to 0.97
    {staged,  128,  128,    8,   32,    1,    1,    1,    0,    0},  // staged 15 f32 forward: 0.97 to 0.97
    {staged,  128,  128,   16,   32,    1,    1,    1,    0,    0},  // staged 16 f32 forward: 0.97 to 0.97
    {staged,  256,  128,   16,    0,    1,    1,    1,    0,    0},  // staged 17 f32 forward: 0.94 to 0.95
    {staged,  512,  128,   16,    0,    1,    1,    1,    0,    0},  // staged 18 f32 forward: 0.90 to 0.93
  }},
  .columns = {{
    {columns,    1,  128,    1,   32,    1,    4,    1,    0,    0},  // columns 0 f32 forward
    {columns,    1,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 1 f32 forward: 0.99 to 0.99
    {columns,    1,  128,    1,   32,    8,    4,    1,    0,    0},  // columns 2 f32 forward: 0.99 to 0.99
    {columns,    2,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 3 f32 forward: 0.99 to 0.99
    {columns,    4,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 4 f32 forward: 0.99 to 0.99
    {columns,    2,  128,    1,    0,    8,    4,    1,    0,    0},  // columns 5 f32 forward: 0.99 to 0.99
    {columns,   16,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 6 f32 forward: 0.99 to 0.99
    {columns,    8,  128,    1,    0,   16,    4,    1,    0,    0},  // columns 7 f32 forward: 0.99 to 0.99
    {columns,   16,  128,    2,   32,   16,    4,    1,    0,    0},  // columns 8 f32 forward: 0.99 to 0.99
    {columns,    8,  128,    4,    0,   16,    4,    1,    0,    0},  // columns 9 f32 forward: 0.99 to 0.99
    {columns,   16,  128,    8,   32,   16,    4,    1,    0,    0},  // columns 10 f32 forward: 0.98 to 0.98
    {columns,   16,  128,    8,    0,    8,    4,    1,    0,    0},  // columns 11 f32 forward: 0.95 to 0.97
    {columns,   32,  128,    8,    0,    8,    4,    1,    0,    0},  // columns 12 f32 forward: 0.93 to 0.97
    {columns,   32,  128,   16,    0,    8,    4,    1,    0,    0},  // columns 13 f32 forward: 0.91 to 0.95
    {columns,   64,  128,   16,    0,    4,    4,    1,    0,    0},  // columns 14 f32 forward: 0.77 to 0.88
  }},
    .split_rows = {resident,  256,  256,    1,   32,    1,    1,    1,    4,    4},  // split rows f32 forward: 0.63 to 0.65
    .split_columns = {columns,   64,  128,    1,   32,    8,    4,    1,    4,    2},  // split columns f32 forward: 0.62 to 0.64
    .summary = {resident,  128,  128,    1,   32,    1,    4,    1,    8,   96},  // summary f32 forward: 0.93 to 0.99
    .finish = {resident,  256,  128,    1,   32,    1,    8,    1,    2,    2},  // finish f32 forward: 0.99 to 0.99
    .staged_up_to = 512,  // staged limit f32 forward: 0.99 to 0.99
    .option_elements = 32,  // options f32 forward
},
{
  .resident = {{
    {resident,    1,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 0 f32 back: 1.02 to 1.02
    {resident,    2,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 1 f32 back: 1.02 to 1.02
    {resident,    2,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 2 f32 back: 1.02 to 1.02
    {resident,    8,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 3 f32 back: 1.02 to 1.02
    {resident,   16,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 4 f32 back: 1.02 to 1.02
    {resident,   32,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 5 f32 back: 1.02 to 1.02
    {resident,   64,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 6 f32 back: 1.02 to 1.02
    {resident,   64,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 7 f32 back: 1.02 to 1.02
    {resident,  128,  256,    1,   32,    1,    1,    1,    0,    0},  // resident 8 f32 back: 1.02 to 1.02
    {resident,  256,  128,    1,   32,    1,    1,    1,    0,    0},  // resident 9 f32 back: 1.02 to 1.02
    {resident,  128,  128,    2,   32,    1,    1,    1,    0,    0},  // resident 10 f32 back: 1.02 to 1.02
    {resident,  256,  128,    4,   32,    1,    1,    1,    0,    0},  // resident 11 f32 back: 1.02 to 1.02
    {resident,  128,  128,    8,    0,    1,    1,    1,    0,    0},  // resident 12 f32 back: 1.02 to 1.02
    {resident,  128,  128,   16,   32,    1,    1,    1,    0,    0},  // resident 13 f32 back: 1.02 to 1.02
    {resident,  256,  128,   16,   32,    1,    1,    1,    0,    0},  // resident 14 f32 back: 1.02 to 1.02
    {resident,  256,  128,   16,    0,    1,    1,    1,    0,    0},  // resident 15 f32 back: 1.02 to 1.02
    {resident,  256,  128,   16,    4,    1,    1,    1,    0,    0},  // resident 16 f32 back: 1.00 to 1.01
  }},
  .staged = {{
    {staged,    1,  128,    1,   32,    1,    1,   16,    0,    0},  // staged 0 f32 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    8,    0,    0},  // staged 1 f32 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    4,    0,    0},  // staged 2 f32 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 3 f32 back: 1.01 to 1.01
    {staged,    2,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 4 f32 back: 1.01 to 1.01
    {staged,    1,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 5 f32 back: 1.01 to 1.01
    {staged,    2,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 6 f32 back: 1.01 to 1.01
    {staged,    4,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 7 f32 back: 1.01 to 1.01
    {staged,   16,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 8 f32 back: 1.00 to 1.00
    {staged,   32,  128,    1,   32,    1,    1,    2,    0,    0},  // staged 9 f32 back: 0.99 to 1.00
    {staged,   32,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 10 f32 back: 0.99 to 0.99
    {staged,  256,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 11 f32 back: 0.99 to 0.99
    {staged,  256,  128,    1,   32,    1,    1,    1,    0,    0},  // staged 12 f32 back: 0.98 to 0.99
    {staged,  256,  128,    1,    0,    1,    1,    1,    0,    0},  // staged 13 f32 back: 0.97 to 0.97
    {resident,  512,  128,    1,    8,    1,    1,    1,    0,    0},  // staged 14 f32 back: 0.97 to 1.00
    {resident,  512,  128,    2,    8,    1,    1,    1,    0,    0},  // staged 15 f32 back: 0.97 to 1.00
    {resident,  512,  128,    4,    8,    1,    1,    1,    0,    0},  // staged 16 f32 back: 0.96 to 0.98
    {staged,  256,  128,   16,    0,    1,    1,    1,    0,    0},  // staged 17 f32 back: 0.95 to 0.96
    {resident,  512,  128,   16,    8,    1,    1,    1,    0,    0},  // staged 18 f32 back: 0.90 to 0.92
  }},
  .columns = {{
    {columns,    1,  128,    1,   32,    1,    4,    1,    0,    0},  // columns 0 f32 back
    {columns,    1,  128,    1,   32,    8,    4,    1,    0,    0},  // columns 1 f32 back: 1.01 to 1.01
    {columns,    1,  128,    1,   32,    8,    4,    1,    0,    0},  // columns 2 f32 back: 1.01 to 1.01
    {columns,    2,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 3 f32 back: 1.01 to 1.01
    {columns,    2,  128,    1,    0,   16,    4,    1,    0,    0},  // columns 4 f32 back: 1.01 to 1.01
    {columns,    8,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 5 f32 back: 1.01 to 1.01
    {columns,   16,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 6 f32 back: 1.01 to 1.02
    {columns,   32,  128,    1,   32,   16,    4,    1,    0,    0},  // columns 7 f32 back: 1.01 to 1.02
    {columns,   16,  128,    4,   32,   16,    4,    1,    0,    0},  // columns 8 f32 back: 1.01 to 1.02
    {columns,   16,  128,    8,   32,   16,    4,    1,    0,    0},  // columns 9 f32 back: 1.01 to 1.02
    {columns,   16,  128,   16,   32,   16,    4,    1,    0,    0},  // columns 10 f32 back: 1.01 to 1.02
    {columns,   32,  128,   16,   32,    8,    4,    1,    0,    0},  // columns 11 f32 back: 0.98 to 1.01
    {columns,   32,  128,   16,    0,    8,    4,    1,    0,    0},  // columns 12 f32 back: 0.96 to 1.01
    {columns,   32,  128,   16,    0,    8,    4,    1,    0,    0},  // columns 13 f32 back: 0.89 to 0.99
    {columns,   64,  128,   16,    0,    4,    4,    1,    0,    0},  // columns 14 f32 back: 0.73 to 0.88
  }},
    .split_rows = {resident,  256,  128,    1,   32,    1,    4,    1,    2,    4},  // split rows f32 back: 0.59 to 0.61
    .split_columns = {columns,   64,  128,    1,   32,    8,    4,    1,    2,    2},  // split columns f32 back: 0.59 to 0.60
    .summary = {resident,   64,  128,    1,   32,    1,    4,    1,    8,   96},  // summary f32 back: 0.98 to 1.00
    .finish = {resident,   64,  128,    1,   32,    1,    4,    1,    2,    1},  // finish f32 back: 1.01 to 1.02
    .staged_up_to = 64,  // staged limit f32 back: 1.01 to 1.02
    .option_elements = 16,  // options f32 back
}}},
}},
    .few_rows = {4096, 65536, 8},  // few rows: 0.02 to 1.06
};
// clang-format on

}  // namespace softlight::cuda
